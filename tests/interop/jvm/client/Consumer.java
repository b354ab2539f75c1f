import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A consumer of text from one topic. It is a member if its settings name a group, and else reads every partition. */
public class Consumer implements ConsumerRebalanceListener {
    private final KafkaConsumer<String, String> consumer;
    private final TopicPartition firstPartition;
    private final List<Message> received = new ArrayList<>();
    private final List<TopicPartition> revoked = new ArrayList<>();

    public Consumer(String topic, Map<String, Object> settings) {
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", "false");
        consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        firstPartition = new TopicPartition(topic, 0);
        if (settings.containsKey("group.id")) {
            consumer.subscribe(List.of(topic), this);
        } else {
            var partitions = consumer.partitionsFor(topic).stream();
            consumer.assign(partitions.map(it -> new TopicPartition(topic, it.partition())).toList());
            consumer.seekToBeginning(consumer.assignment());
        }
    }

    /** Polls once, and returns how many records have come so far. */
    public int poll() {
        consumer.poll(Duration.ofMillis(50)).forEach(record -> received.add(Message.of(record)));
        return received.size();
    }

    public List<Message> received() {
        return received;
    }

    public double bytesReceived() {
        var metrics = consumer.metrics().values().stream()
                .filter(it -> it.metricName().group().equals("consumer-metrics"))
                .filter(it -> it.metricName().name().equals("incoming-byte-total"));
        return (double) metrics.findAny().orElseThrow().metricValue();
    }

    public List<Integer> assignment() {
        return numbers(consumer.assignment());
    }

    /** The partitions that rebalances have taken away so far, even those that came back. */
    public List<Integer> revoked() {
        return numbers(revoked);
    }

    public void commit(String metadata) {
        for (var partition : consumer.assignment()) {
            consumer.commitSync(Map.of(partition, new OffsetAndMetadata(consumer.position(partition), metadata)));
        }
    }

    public void seek(long offset) {
        consumer.seek(firstPartition, offset);
    }

    public long endOffset() {
        return consumer.endOffsets(List.of(firstPartition)).get(firstPartition);
    }

    public Long offsetForTime(long timestamp) {
        var found = consumer.offsetsForTimes(Map.of(firstPartition, timestamp)).get(firstPartition);
        return found == null ? null : found.offset();
    }

    public void close() {
        consumer.close();
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        revoked.addAll(partitions);
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

    static List<Integer> numbers(Collection<TopicPartition> partitions) {
        return partitions.stream().map(TopicPartition::partition).sorted().toList();
    }
}
