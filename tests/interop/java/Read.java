import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.catalog.CatalogFactory;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.Decimal;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.data.Timestamp;
import org.apache.paimon.fs.Path;
import org.apache.paimon.predicate.Predicate;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.paimon.table.Table;
import org.apache.paimon.table.source.DataSplit;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.table.source.Split;
import org.apache.paimon.table.source.StreamTableScan;
import org.apache.paimon.types.DataType;
import org.apache.paimon.types.DecimalType;
import org.apache.paimon.types.RowType;

/** Reads tables with Paimon's Java API. Each line of input is a request in JSON, and gets a line in answer. */
public class Read {
    private static final ObjectMapper JSON = new ObjectMapper();

    private record Stream(ReadBuilder builder, StreamTableScan scan) {}

    private final Map<String, Stream> streams = new HashMap<>();

    public static void main(String[] arguments) throws Exception {
        var reader = new Read();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var output = new PrintStream(System.out, true, UTF_8);
        for (String line; (line = input.readLine()) != null; ) {
            Object answer;
            try {
                answer = reader.answer(JSON.readTree(line));
            } catch (Exception error) {
                error.printStackTrace();
                answer = Map.of("error", error.toString());
            }
            output.println(JSON.writeValueAsString(answer));
        }
    }

    private Object answer(JsonNode request) throws Exception {
        if (request.has("poll")) {
            return poll(streams.get(request.get("poll").asText()));
        }
        var warehouse = new Path(request.get("warehouse").asText());
        try (Catalog catalog = CatalogFactory.createCatalog(CatalogContext.create(warehouse))) {
            var options = new HashMap<String, String>();
            request.get("options").fields().forEachRemaining(it -> options.put(it.getKey(), it.getValue().asText()));
            Table table = catalog.getTable(Identifier.fromString(request.get("table").asText())).copy(options);
            ReadBuilder builder = table.newReadBuilder().withFilter(filters(table.rowType(), request.get("where")));
            if (request.has("follow")) {
                var stream = new Stream(builder, builder.newStreamScan());
                streams.put(request.get("follow").asText(), stream);
                return poll(stream);
            }
            List<Split> splits = builder.newScan().plan().splits();
            var buckets = new ArrayList<String>();
            for (Split split : splits) {
                if (split instanceof DataSplit data) {
                    buckets.add(data.bucketPath());
                }
            }
            return Map.of("rows", rows(builder, splits, false), "buckets", buckets);
        }
    }

    /** Every change that the stream has not yet given. A scan plans one snapshot at a time. */
    private static Object poll(Stream stream) throws Exception {
        var changes = new ArrayList<Object>();
        Long before;
        do {
            before = stream.scan.checkpoint();
            changes.addAll(rows(stream.builder, stream.scan.plan().splits(), true));
        } while (!Objects.equals(before, stream.scan.checkpoint()));
        return Map.of("rows", changes);
    }

    private static List<Predicate> filters(RowType type, JsonNode where) {
        var builder = new PredicateBuilder(type);
        var filters = new ArrayList<Predicate>();
        where.fields().forEachRemaining(it -> {
            int column = builder.indexOf(it.getKey());
            JsonNode value = it.getValue();
            filters.add(value.isNull() ? builder.isNull(column) : builder.equal(column, literal(type.getTypeAt(column), value)));
        });
        return filters;
    }

    private static List<Object> rows(ReadBuilder builder, List<Split> splits, boolean withKind) throws Exception {
        RowType type = builder.readType();
        var rows = new ArrayList<Object>();
        builder.newRead().executeFilter().createReader(splits).forEachRemaining(row -> {
            var cells = new LinkedHashMap<String, Object>();
            if (withKind) {
                cells.put("_op", row.getRowKind().shortString());
            }
            for (int column = 0; column < type.getFieldCount(); column++) {
                DataType cellType = type.getTypeAt(column);
                Object cell = InternalRow.createFieldGetter(cellType, column).getFieldOrNull(row);
                cells.put(type.getFieldNames().get(column), cell == null ? null : plain(cellType, cell));
            }
            rows.add(cells);
        });
        return rows;
    }

    /** From JSON to what Paimon compares. */
    private static Object literal(DataType type, JsonNode value) {
        return switch (type.getTypeRoot()) {
            case BOOLEAN -> value.asBoolean();
            case INTEGER -> value.asInt();
            case BIGINT -> value.asLong();
            case DOUBLE -> value.asDouble();
            case VARCHAR -> BinaryString.fromString(value.asText());
            case DATE -> (int) LocalDate.parse(value.asText()).toEpochDay();
            case TIMESTAMP_WITHOUT_TIME_ZONE -> Timestamp.fromLocalDateTime(LocalDateTime.parse(value.asText()));
            case DECIMAL -> Decimal.fromBigDecimal(
                    new BigDecimal(value.asText()), ((DecimalType) type).getPrecision(), ((DecimalType) type).getScale());
            default -> throw new IllegalArgumentException("no literal of " + type);
        };
    }

    /** From what Paimon reads to what prints as JSON. */
    private static Object plain(DataType type, Object cell) {
        return switch (type.getTypeRoot()) {
            case DATE -> LocalDate.ofEpochDay((int) cell).toString();
            case TIMESTAMP_WITHOUT_TIME_ZONE -> DateTimeFormatter.ISO_LOCAL_DATE_TIME.format(((Timestamp) cell).toLocalDateTime());
            case DECIMAL -> ((Decimal) cell).toBigDecimal();
            case VARCHAR -> cell.toString();
            default -> cell;
        };
    }
}
