import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;

/** One JDBC connection. */
public class Jdbc {
    private final Connection connection;

    public Jdbc(String url) throws SQLException {
        connection = DriverManager.getConnection(url);
    }

    /** A query's rows as text, or the number of rows that another statement wrote. */
    public Object run(String sql, List<Object> values) throws SQLException {
        try (var statement = connection.prepareStatement(sql)) {
            for (int at = 0; at < values.size(); at++) {
                statement.setObject(at + 1, values.get(at) instanceof Double number ? number.longValue() : values.get(at));
            }
            if (!sql.startsWith("SELECT")) {
                return statement.executeUpdate();
            }
            var rows = new ArrayList<List<String>>();
            for (var result = statement.executeQuery(); result.next(); ) {
                var row = new ArrayList<String>();
                for (int column = 1; column <= result.getMetaData().getColumnCount(); column++) {
                    row.add(result.getString(column));
                }
                rows.add(row);
            }
            return rows;
        }
    }

    /** The tables of a schema, and one table's columns, primary key and foreign keys. */
    public List<List<String>> describe(String schema, String table) throws SQLException {
        var metadata = connection.getMetaData();
        return List.of(
                column(metadata.getTables(null, schema, "%", null), "TABLE_NAME"),
                column(metadata.getColumns(null, schema, table, "%"), "COLUMN_NAME"),
                column(metadata.getPrimaryKeys(null, schema, table), "COLUMN_NAME"),
                column(metadata.getImportedKeys(null, schema, table), "FKCOLUMN_NAME"));
    }

    private static List<String> column(ResultSet rows, String name) throws SQLException {
        var values = new ArrayList<String>();
        while (rows.next()) {
            values.add(rows.getString(name));
        }
        return values;
    }
}
