import static java.util.stream.Collectors.toMap;

import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.Config;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** The calls that differ between releases of the client, as 2.1 has them. */
class Dialect {
    static void sendOffsets(
            KafkaProducer<?, ?> producer, Map<TopicPartition, OffsetAndMetadata> offsets, String group) {
        producer.sendOffsetsToTransaction(offsets, group);
    }

    static TopicDescription describe(AdminClient admin, String topic) throws Exception {
        return admin.describeTopics(List.of(topic)).all().get().get(topic);
    }

    /** Puts every other setting back to its default. */
    static void set(AdminClient admin, ConfigResource resource, ConfigEntry entry) throws Exception {
        admin.alterConfigs(Map.of(resource, new Config(List.of(entry)))).all().get();
    }

    static Map<TopicPartition, Long> partitionSizes(AdminClient admin, int broker) throws Exception {
        return admin.describeLogDirs(List.of(broker)).all().get().get(broker).values().stream()
                .flatMap(folder -> folder.replicaInfos.entrySet().stream())
                .collect(toMap(Map.Entry::getKey, it -> it.getValue().size));
    }
}
