import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringSerializer;

/** A producer of text. */
public class Producer {
    private final KafkaProducer<String, String> producer;

    public Producer(Map<String, Object> settings) {
        producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        if (settings.containsKey("transactional.id")) {
            producer.initTransactions();
        }
    }

    /** Returns the offsets that the server acknowledged. */
    public List<Long> send(String topic, List<Message> messages) throws Exception {
        var receipts = messages.stream().map(it -> producer.send(it.to(topic))).toList();
        producer.flush();
        var offsets = new ArrayList<Long>();
        for (var receipt : receipts) {
            offsets.add(receipt.get().offset());
        }
        return offsets;
    }

    public void begin() {
        producer.beginTransaction();
    }

    /** Makes a group's offset in a topic's first partition part of the transaction. */
    public void sendOffset(String group, String topic, long offset) {
        Dialect.sendOffsets(producer, Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(offset)), group);
    }

    public void commit() {
        producer.commitTransaction();
    }

    public void abort() {
        producer.abortTransaction();
    }
}
