import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;

/** A Kafka Streams application that writes a word's count to `counts` each time that `lines` has the word. */
public class WordCount {
    private static final long PAUSE_NS = 1_000_000;

    private volatile long limit;

    public WordCount(Map<String, Object> settings) {
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        builder.stream("lines", Consumed.with(text, text))
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word, Grouped.with("words", text, text))
                .count(Materialized.as("totals"))
                .toStream()
                .peek((word, count) -> pace(count))
                .mapValues(count -> count.toString())
                .to("counts", Produced.with(text, text));
        new KafkaStreams(builder.build(), new StreamsConfig(settings)).start();
    }

    /** Processing stalls at the first count above the limit, so a test knows that work is left however late it acts. */
    public void allow(long limit) {
        this.limit = limit;
    }

    private void pace(long count) {
        do {
            LockSupport.parkNanos(PAUSE_NS);
        } while (count > limit);
    }
}
