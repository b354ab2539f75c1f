import static java.util.stream.Collectors.toMap;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** The admin client's calls, each on one thing, and each waited for. */
@SuppressWarnings({"deprecation", "removal"}) // The oldest release has only the old calls on groups.
public class Admin {
    private record Cluster(String id, int controller, Map<Integer, String> brokers) {}

    private record Setting(String value, String source) {}

    /** Each member is its partitions. */
    private record Group(String state, List<List<Integer>> members) {}

    private record Commit(long offset, String metadata) {}

    private final AdminClient admin;

    public Admin(Map<String, Object> settings) {
        admin = AdminClient.create(settings);
    }

    public Cluster cluster() throws Exception {
        var cluster = admin.describeCluster();
        var brokers = cluster.nodes().get().stream().collect(toMap(it -> it.id(), it -> it.host() + ":" + it.port()));
        return new Cluster(cluster.clusterId().get(), cluster.controller().get().id(), brokers);
    }

    public Map<TopicPartition, Long> partitionSizes(int broker) throws Exception {
        return Dialect.partitionSizes(admin, broker);
    }

    public Set<String> topics() throws Exception {
        return admin.listTopics().names().get();
    }

    public void createTopic(String topic, int partitions, Map<String, String> settings) throws Exception {
        admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 1).configs(settings))).all().get();
    }

    public int partitions(String topic) throws Exception {
        return Dialect.describe(admin, topic).partitions().size();
    }

    public void growTopic(String topic, int partitions) throws Exception {
        admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(partitions))).all().get();
    }

    public void deleteTopic(String topic) throws Exception {
        admin.deleteTopics(List.of(topic)).all().get();
    }

    public Map<String, Setting> settings(String topic) throws Exception {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        return admin.describeConfigs(List.of(resource)).all().get().get(resource).entries().stream()
                .collect(toMap(ConfigEntry::name, it -> new Setting(it.value(), it.source().name())));
    }

    public void set(String topic, String name, String value) throws Exception {
        Dialect.set(admin, new ConfigResource(ConfigResource.Type.TOPIC, topic), new ConfigEntry(name, value));
    }

    /** Trims the topic's first partition, and returns where it now starts. */
    public long deleteRecords(String topic, long before) throws Exception {
        var partition = new TopicPartition(topic, 0);
        var deletion = admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(before)));
        return deletion.lowWatermarks().get(partition).get().lowWatermark();
    }

    public List<String> groups() throws Exception {
        return admin.listConsumerGroups().all().get().stream().map(it -> it.groupId()).toList();
    }

    public Group group(String id) throws Exception {
        var group = admin.describeConsumerGroups(List.of(id)).all().get().get(id);
        var members = group.members().stream().map(it -> Consumer.numbers(it.assignment().topicPartitions()));
        return new Group(group.state().toString(), members.toList());
    }

    public Map<TopicPartition, Commit> committed(String group) throws Exception {
        return admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get().entrySet().stream()
                .collect(toMap(Map.Entry::getKey, it -> new Commit(it.getValue().offset(), it.getValue().metadata())));
    }

    public void deleteGroup(String id) throws Exception {
        admin.deleteConsumerGroups(List.of(id)).all().get();
    }
}
