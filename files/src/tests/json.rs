use super::*;

#[test]
fn lines_arrays_and_indented_objects_give_the_same_rows() {
    for file in [
        "{\"id\":1,\"city\":\"Oslo\"}\n\n{\"ID\":\"2\",\"_offset\":5}",
        "\u{FEFF}[{\"city\":\"\\u004fslo\",\"id\":1.0},{\"id\":2,\"city\":null}]",
        " [\r\n {\n \"id\": 1,\n \"city\": \"Oslo\"\n },\n {\"id\": 2e0}\n]\n",
    ] {
        assert_eq!(loaded(file, &cities(&[])), "id,city\n1,Oslo\n2,\n");
    }
    assert_eq!(loaded("[]", &cities(&[])), "id,city\n");
    assert_eq!(loaded("", &cities(&[])), "id,city\n");
}

#[test]
fn a_bad_row_is_reported_by_line() {
    let table = cities(&[]);
    assert_refused("{\"id\":1}\n{\"id\":1.5}\n", &table, &["line 2", "\"id\"", "1.5"]);
    assert_refused("{\"id\":1}\n{\"town\":null}\n", &table, &["line 2", "no column \"town\""]);
    assert_refused("{\"id\":1,\"id\":2}", &table, &["line 1", "twice"]);
    assert_refused("{\"id\":1}\n{\"id\":2\n{\"id\":3}\n", &table, &["line 2", "not valid JSON"]);
    assert_refused("{\n\"id\": NaN}", &table, &["\"NaN}\" on line 2"]);
    assert_refused("{\"id\":1}\n7\n", &table, &["line 2", "object"]);
    assert_refused("[{\"id\":1},\n{\"id\":2}", &table, &["line 2", "never closed"]);
    assert_refused("{\"city\":\"\\ud800\"}", &table, &["line 1", "escape"]);
}

#[test]
fn nested_values_are_checked_too() {
    let point = DataType::Row(vec![Field::new("x", DataType::Int).not_null()]);
    let counts = DataType::Map(Box::new(DataType::Int), Box::new(DataType::Int));
    let table = table(&[("point", point), ("counts", counts)], &[]);
    assert_refused("{\"point\":null}\n{\"point\":{}}", &table, &["line 2", "\"x\" cannot be null"]);
    assert_refused("{\"point\":{\"x\":1,\"y\":2}}", &table, &["no column \"y\""]);
    assert_refused("{\"counts\":{\"1\":1}}\n{\"counts\":{\"2\":2,\"\":1}}", &table, &["line 2", "key"]);
}
