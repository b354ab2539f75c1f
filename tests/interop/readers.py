"""Paimon's own Python readers. Each reads a table of `db`, with an optional `column = value` filter."""

import pyarrow as pa
from pypaimon import CatalogFactory
from pypaimon_rust.datafusion import SQLContext


def pypaimon_rust(warehouse, table, column=None, value=None):
    lake = SQLContext()
    lake.register_catalog("lake", {"warehouse": warehouse}, "db")
    query = f"SELECT * FROM lake.db.{table}"
    if column is not None:
        query += f' WHERE "{column}" = {literal(lake, table, column, value)}'
    batches = lake.sql(query)
    return pa.Table.from_batches(batches) if batches else None


def literal(lake, table, column, value):
    """A constant of the column's own type, so that the reader prunes by it."""
    if pa.types.is_binary(value.type):
        return f"X'{value.as_py().hex()}'"
    text = format(value.as_py(), "f") if pa.types.is_decimal(value.type) else value.cast(pa.string()).as_py()
    arrow_type = lake.sql(f'SELECT arrow_typeof("{column}") FROM lake.db.{table} LIMIT 1')[0][0][0].as_py()
    return f"arrow_cast('{text}', '{arrow_type}')"


def pypaimon(warehouse, table, column=None, value=None):
    builder = CatalogFactory.create({"warehouse": warehouse}).get_table(f"db.{table}").new_read_builder()
    if column is not None:
        builder = builder.with_filter(builder.new_predicate_builder().equal(column, value.as_py()))
    return builder.new_read().to_arrow(builder.new_scan().plan().splits())


READERS = [pypaimon_rust, pypaimon]


def assert_same_rows(found, expected):
    """Order aside. Timestamps compare as numbers, since Python's own have no nanoseconds."""

    def rows(table):
        if table is None:
            return []
        columns = (table[field.name].cast(field.type) for field in expected.schema)
        plain = (it.cast(pa.int64()) if pa.types.is_timestamp(it.type) else it for it in columns)
        return sorted(map(repr, zip(*(column.to_pylist() for column in plain), strict=True)))

    assert found is None or found.column_names == expected.column_names
    found_rows, expected_rows = rows(found), rows(expected)
    difference = next(((a, b) for a, b in zip(found_rows, expected_rows, strict=False) if a != b), None)
    assert (len(found_rows), difference) == (len(expected_rows), None)


def assert_rows(found, expected):
    """Lists of dictionaries, order aside."""

    def ordered(rows):
        return sorted(rows, key=lambda row: repr(sorted(row.items())))

    assert ordered(found) == ordered(expected)


def replayed(changes, key):
    """The rows that a changelog leaves. Each of its changes must follow from those before, with the whole row."""
    rows, updating = {}, None
    for change in changes:
        kind, row = change["_op"], {name: value for name, value in change.items() if not name.startswith("_")}
        values = tuple(row[column] for column in key)
        assert updating == (values if kind == "+U" else None), change
        if kind in ("-U", "-D"):
            assert rows.pop(values) == row
        else:
            assert values not in rows, change
            rows[values] = row
        updating = values if kind == "-U" else None
    assert updating is None
    return list(rows.values())
