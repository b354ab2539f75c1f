import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The load tests of `lough bench`, on Kafka's own client. It answers one JSON request a line, and
 * lives for the whole comparison so that its JVM stays warm.
 */
public final class Load {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final JsonFactory PARSERS = new JsonFactory();
    private static final long STALL_NANOS = Duration.ofSeconds(60).toNanos();

    private final JsonNode request;
    private final String topic;
    private final long count;
    private final AtomicReference<Exception> failure = new AtomicReference<>();
    private final Callback onSent = (metadata, error) -> { if (error != null) failure.set(error); };
    private long startedNanos;
    private long startedCpuNanos;

    private Load(JsonNode request) {
        this.request = request;
        this.topic = request.get("topic").asText();
        this.count = request.path("records").asLong();
    }

    public static void main(String[] arguments) throws Exception {
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = lines.readLine()) != null; ) {
            System.out.println(JSON.writeValueAsString(new Load(JSON.readTree(line)).run()));
        }
    }

    private Map<String, Object> run() throws Exception {
        return switch (request.get("test").asText()) {
            case "create" -> administer(true);
            case "delete" -> administer(false);
            case "produce" -> produce();
            case "consume" -> consume();
            case "latency" -> latency();
            default -> throw new IllegalArgumentException(request.toString());
        };
    }

    private Map<String, Object> administer(boolean create) throws Exception {
        try (Admin admin = Admin.create(new HashMap<>(settings("admin")))) {
            if (create) {
                var created = new NewTopic(topic, request.get("partitions").asInt(), (short) 1).configs(settings("config"));
                admin.createTopics(List.of(created)).all().get();
            } else {
                admin.deleteTopics(List.of(topic)).all().get();
            }
        }
        return Map.of();
    }

    private Map<String, Object> produce() throws Exception {
        byte[][] pool = pool();
        try (var producer = producer(); var consumer = consumer()) {
            boolean byKey = request.get("by_key").asBoolean();
            var tail = new FutureTask<>(() -> read(consumer, record -> {}));
            start();
            if (request.path("tail").asBoolean()) new Thread(tail).start();
            for (long number = 0; number < count; number++) {
                byte[] key = byKey ? ByteBuffer.allocate(Long.BYTES).putLong(number).array() : null;
                producer.send(new ProducerRecord<>(topic, key, pool[(int) (number % pool.length)]), onSent);
            }
            producer.flush();
            if (failure.get() != null) throw failure.get();
            if (request.path("tail").asBoolean()) tail.get();
            var report = stop();
            long stored = consumer.endOffsets(consumer.assignment()).values().stream().mapToLong(Long::longValue).sum();
            if (stored != count) throw new IllegalStateException(count + " records were sent and " + stored + " stored");
            return report;
        }
    }

    private Map<String, Object> consume() throws Exception {
        List<String> fields = JSON.readerForListOf(String.class).readValue(request.get("fields"));
        try (var consumer = consumer()) {
            start();
            read(consumer, record -> { if (!fields.isEmpty()) extract(record.value(), fields); });
            return stop();
        }
    }

    /** Parses no further into a record than its last wanted field. */
    private static void extract(byte[] json, List<String> fields) throws Exception {
        int found = 0;
        try (JsonParser parser = PARSERS.createParser(json)) {
            parser.nextToken();
            while (found < fields.size() && parser.nextToken() == JsonToken.FIELD_NAME) {
                boolean wanted = fields.contains(parser.currentName());
                parser.nextToken();
                if (wanted && parser.getNumberValue() != null) found++;
            }
        }
        if (found != fields.size()) throw new IllegalStateException("a record lacks one of " + fields);
    }

    private Map<String, Object> latency() throws Exception {
        byte[][] pool = pool();
        double nanosApart = 1e9 / request.get("rate").asDouble();
        int unmeasured = request.get("unmeasured").asInt();
        long[] nanos = new long[(int) count - unmeasured];
        try (var producer = producer(); var consumer = consumer()) {
            start();
            var reading = new FutureTask<>(() -> read(consumer, record -> {
                int number = ByteBuffer.wrap(record.value()).getInt();
                if (number >= unmeasured) nanos[number - unmeasured] = System.nanoTime() - startedNanos - (long) (number * nanosApart);
            }));
            new Thread(reading).start();
            for (int number = 0; number < count; number++) {
                long due = startedNanos + (long) (number * nanosApart);
                for (long early; (early = due - System.nanoTime()) > 0; ) LockSupport.parkNanos(early);
                // The record's number replaces its first bytes. `send` copies it before it returns.
                byte[] value = ByteBuffer.wrap(pool[number % pool.length]).putInt(number).array();
                producer.send(new ProducerRecord<>(topic, value), onSent);
            }
            reading.get();
        }
        var report = stop();
        Arrays.sort(nanos);
        Map.of("p50_ms", 0.5, "p99_ms", 0.99, "p999_ms", 0.999)
            .forEach((name, quantile) -> report.put(name, nanos[(int) (quantile * (nanos.length - 1))] / 1e6));
        return report;
    }

    private interface Reader {
        void accept(ConsumerRecord<byte[], byte[]> record) throws Exception;
    }

    private long read(KafkaConsumer<byte[], byte[]> consumer, Reader reader) throws Exception {
        long seen = 0;
        for (long progressed = System.nanoTime(); seen < count; ) {
            var records = consumer.poll(Duration.ofSeconds(1));
            for (var record : records) reader.accept(record);
            seen += records.count();
            if (!records.isEmpty()) progressed = System.nanoTime();
            if (System.nanoTime() - progressed > STALL_NANOS) throw new IllegalStateException("read only " + seen + " of " + count);
        }
        return seen;
    }

    /** The file has each record after its length. */
    private byte[][] pool() throws Exception {
        var file = ByteBuffer.wrap(Files.readAllBytes(Path.of(request.get("pool").asText())));
        byte[][] pool = new byte[file.getInt()][];
        for (int index = 0; index < pool.length; index++) file.get(pool[index] = new byte[file.getInt()]);
        return pool;
    }

    private KafkaProducer<byte[], byte[]> producer() {
        var producer = new KafkaProducer<>(new HashMap<>(settings("producer")), new ByteArraySerializer(), new ByteArraySerializer());
        producer.partitionsFor(topic);
        return producer;
    }

    /** Connected, and at the start of every partition, before the clock runs. */
    private KafkaConsumer<byte[], byte[]> consumer() {
        var consumer = new KafkaConsumer<>(new HashMap<>(settings("consumer")), new ByteArrayDeserializer(), new ByteArrayDeserializer());
        while (consumer.partitionsFor(topic).isEmpty()) LockSupport.parkNanos(10_000_000);
        consumer.assign(consumer.partitionsFor(topic).stream().map(info -> new TopicPartition(topic, info.partition())).toList());
        consumer.seekToBeginning(consumer.assignment());
        consumer.assignment().forEach(consumer::position);
        return consumer;
    }

    private Map<String, String> settings(String name) {
        var settings = new HashMap<String, String>();
        request.get(name).properties().forEach(entry -> settings.put(entry.getKey(), entry.getValue().asText()));
        return settings;
    }

    private void start() {
        startedCpuNanos = cpuNanos();
        startedNanos = System.nanoTime();
    }

    private Map<String, Object> stop() {
        double seconds = (System.nanoTime() - startedNanos) / 1e9;
        return new HashMap<>(Map.of("records_per_second", count / seconds, "client_cpu_seconds", (cpuNanos() - startedCpuNanos) / 1e9));
    }

    private static long cpuNanos() {
        return ((com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean()).getProcessCpuTime();
    }
}
