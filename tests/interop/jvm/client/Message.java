import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;

/** A Kafka record as the tests see it. A header is its name and its value. */
record Message(String key, String value, List<List<String>> headers, Long timestamp, Integer partition, Long offset) {
    static Message of(ConsumerRecord<String, String> record) {
        var headers = Arrays.stream(record.headers().toArray())
                .map(it -> Arrays.asList(it.key(), it.value() == null ? null : new String(it.value(), UTF_8)))
                .toList();
        return new Message(
                record.key(), record.value(), headers, record.timestamp(), record.partition(), record.offset());
    }

    ProducerRecord<String, String> to(String topic) {
        var record = new ProducerRecord<>(topic, partition, timestamp, key, value);
        if (headers != null) {
            for (var header : headers) {
                record.headers().add(header.get(0), header.get(1) == null ? null : header.get(1).getBytes(UTF_8));
            }
        }
        return record;
    }
}
