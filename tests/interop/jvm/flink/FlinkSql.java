import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** A Flink SQL session in streaming mode. Each job runs on a mini cluster in this JVM. */
public class FlinkSql {
    private final TableEnvironment tables;

    public FlinkSql(Map<String, String> settings) {
        tables = TableEnvironment.create(Configuration.fromMap(settings));
    }

    public void execute(String statement) throws Exception {
        tables.executeSql(statement).await();
    }

    /** A batch query's rows, each as Flink prints it but for its kind. */
    public List<String> print(String statement) {
        var rows = new ArrayList<String>();
        tables.executeSql(statement).collect().forEachRemaining(row -> rows.add(row.toString().substring("+I".length())));
        return rows;
    }

    /** The rows that are left once the query's changelog has ended. */
    public List<List<Object>> query(String statement) {
        var rows = new ArrayList<List<Object>>();
        tables.executeSql(statement).collect().forEachRemaining(change -> {
            var row = IntStream.range(0, change.getArity()).mapToObj(change::getField).toList();
            switch (change.getKind()) {
                case INSERT, UPDATE_AFTER -> rows.add(row);
                case DELETE, UPDATE_BEFORE -> rows.remove(row);
            }
        });
        return rows;
    }
}
