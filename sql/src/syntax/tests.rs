use lough_common::{Field, Table, TableId, TableName};

use super::*;
use crate::limits;

fn definition(text: &str) -> TableDefinition {
    match parse_statements(text).unwrap().remove(0).statement {
        Statement::CreateTable { definition, .. } => definition,
        other => panic!("{other:?} creates no table"),
    }
}

fn refusal(text: &str) -> String {
    parse_statements(text).map(drop).expect_err(text).0.to_string()
}

#[test]
fn a_statement_is_complete_at_a_semicolon_outside_quotes_and_comments() {
    for text in ["SELECT 1;", "SELECT ';' ; -- done\n", "SELECT 1; /* ; */", "SELECT U&'\\zz';"] {
        assert!(is_complete(text), "{text}");
    }
    for text in [
        "",
        "SELECT 1",
        "SELECT ';",
        "SELECT `a;",
        "SELECT \"a;",
        "SELECT 1 -- ;",
        "SELECT 1; /* ;",
        "SELECT 1; S",
    ] {
        assert!(!is_complete(text), "{text}");
    }
}

#[test]
fn types_take_flinks_spellings_and_defaults() {
    for (written, meant) in [
        ("varchar(10)", "STRING"),
        ("VARBINARY(8)", "BYTES"),
        ("DOUBLE PRECISION", "DOUBLE"),
        ("DECIMAL", "DECIMAL(10, 0)"),
        ("NUMERIC(5)", "DECIMAL(5, 0)"),
        ("TIME", "TIME(0)"),
        ("TIMESTAMP", "TIMESTAMP(6)"),
        ("TIMESTAMP(3) WITHOUT TIME ZONE", "TIMESTAMP(3)"),
        ("TIMESTAMP_LTZ(3)", "TIMESTAMP(3) WITH LOCAL TIME ZONE"),
        ("ROW(a INT, \"b c\" ARRAY<INT>)", "ROW<`a` INT, `b c` ARRAY<INT>>"),
        ("MAP<STRING NOT NULL,ARRAY<ROW<a INT NOT NULL>>>", "MAP<STRING, ARRAY<ROW<`a` INT NOT NULL>>>"),
    ] {
        assert_eq!(parse_type(written).unwrap().to_string(), meant);
    }
    assert!(parse_type("ARRAY<INT>>").is_err());
}

#[test]
fn what_follows_a_double_angle_belongs_to_the_column() {
    let fields =
        definition("CREATE TABLE t (a ROW<b ARRAY<INT>> NOT NULL COMMENT 'outer', watermark INT)").fields;
    let inner = Field::new("b", DataType::Array(Box::new(DataType::Int)));
    let outer =
        Field { comment: Some("outer".into()), ..Field::new("a", DataType::Row(vec![inner])).not_null() };
    assert_eq!(fields, [outer, Field::new("watermark", DataType::Int)]);
}

#[test]
fn a_table_is_spelled_so_that_it_parses_to_itself() {
    let table =
        |text: &str| Table::new(TableId(1), TableName::new("my-db", "T"), definition(text), 0).unwrap();
    let original = table(
        r#"CREATE TABLE t (`a``b` INT COMMENT 'it''''s \', "select" ROW<x MAP<INT, BYTES> 'inner'>, Id BIGINT,
           CONSTRAINT pk PRIMARY KEY (Id, `a``b`) NOT ENFORCED) COMMENT '''' PARTITIONED BY (`a``b`)
           WITH ('bucket.num' = '2', 'o''k' = '')"#,
    );
    assert_eq!(original.schema.primary_key(), [2, 0]);
    assert_eq!(table(&spell_create_table(&original)), original);
}

#[test]
fn what_would_be_ignored_is_refused_by_name() {
    for (text, named) in [
        ("CREATE TABLE t (a DATE) PARTITIONED BY (days(a))", "PARTITIONED BY days"),
        ("CREATE TABLE t (a INT) USING delta", "USING delta"),
        ("CREATE TABLE t (a INT) LOCATION 'there'", "LOCATION"),
        ("CREATE TABLE t (a TIMESTAMP, WATERMARK FOR a AS a)", "WATERMARK"),
        ("CREATE TABLE t (a INT, b AS a + 1)", "computed column"),
        ("CREATE TABLE t (a INT DEFAULT 1)", "DEFAULT"),
        ("CREATE TABLE t (a INT, UNIQUE (a))", "constraint"),
        ("CREATE TABLE t (a ARRAY<INT NOT NULL>)", "NOT NULL"),
        ("CREATE TABLE t AS SELECT 1", "CREATE TABLE AS"),
        ("CREATE OR REPLACE TABLE t (a INT)", "OR REPLACE"),
        ("CREATE TEMPORARY TABLE t (a INT)", "TEMPORARY"),
        ("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'rows.csv'", "EXTERNAL"),
        ("CREATE VIEW v AS SELECT 1", "VIEW"),
        ("CREATE FUNCTION f() RETURNS INT RETURN 1", "FUNCTION"),
        ("CREATE DATABASE d WITH ('a' = 'b')", "WITH"),
        ("ALTER DATABASE d SET ('a' = 'b')", "ALTER"),
        ("ALTER TABLE t RENAME TO u", "renaming a table"),
        ("ALTER TABLE t ADD COLUMN v.f INT", "inside a column"),
        ("ALTER TABLE t ADD PRIMARY KEY (a) NOT ENFORCED", "primary key"),
        ("ALTER TABLE t DROP PRIMARY KEY", "primary key"),
        ("ALTER TABLE t SET ('primary-key' = 'a')", "primary-key"),
        ("ALTER TABLE t MODIFY WATERMARK FOR a AS a", "WATERMARK"),
        ("ALTER TABLE t ADD IF NOT EXISTS PARTITION (p = 1)", "ADD PARTITION"),
        ("ALTER TABLE t DROP a, DROP PARTITION (p = 1)", "beside other changes"),
        ("ALTER TABLE t DROP PARTITION (p = 1), DROP a", "beside other changes"),
        ("COPY t TO 'rows.csv'", "COPY"),
        ("SET datafusion.execution.batch_size = 1", "SET"),
        ("INSERT OVERWRITE t VALUES (1)", "OVERWRITE"),
        ("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING", "ON CONFLICT"),
        ("INSERT INTO t VALUES (1) RETURNING a", "RETURNING"),
        ("UPDATE t SET a = 1 FROM u", "one table"),
        ("DELETE FROM t LIMIT 1", "LIMIT"),
        ("SELECT * INTO u FROM t", "SELECT INTO"),
        ("SELECT * FROM t FOR UPDATE", "FOR UPDATE"),
        ("SELECT * FROM t TABLESAMPLE (1 PERCENT)", "TABLESAMPLE"),
        ("SELECT * FROM t /*+ OPTIONS('scan.snapshot-id' = '1') */", "hint"),
        ("WITH gone AS (DELETE FROM t) SELECT 1", "inside a query"),
        ("EXPLAIN ANALYZE DELETE FROM t", "EXPLAIN"),
    ] {
        let refusal = refusal(text);
        assert!(refusal.contains(named) && refusal.contains("not supported"), "{text}: {refusal}");
    }
}

#[test]
fn a_column_may_have_the_name_of_a_clause() {
    let Statement::AlterTable { changes, .. } =
        parse_statements("ALTER TABLE t DROP partition, `set`, DROP COLUMN watermark")
            .unwrap()
            .remove(0)
            .statement
    else {
        panic!("that drops no columns")
    };
    let dropped = |name: &str| Change::Plain(lough_common::Alteration::DropColumn(name.into()));
    assert_eq!(changes, ["partition", "set", "watermark"].map(dropped));
}

#[test]
fn arguments_that_find_no_parameter_are_refused_with_an_example() {
    for (call, fault) in [
        ("sys.rescale('t')", "needs the argument `bucket_num`; write CALL sys.rescale('DATABASE.TABLE', 8)"),
        ("sys.rescale('t', buckets => 8)", "no argument `buckets`"),
        ("sys.rescale(`table` => 't', 8)", "by position after one by name"),
        ("sys.rescale('t', 8, bucket_num => 8)", "twice"),
        ("sys.tier('t', 'u')", "too many"),
        ("sys.tier()", "needs the argument `table`"),
        ("tier('t')", "there are sys.tier"),
    ] {
        let refusal = refusal(&format!("CALL {call}"));
        assert!(refusal.contains(fault), "{refusal}");
    }
}

#[test]
fn a_syntax_error_says_where_it_is() {
    let refusal = refusal("SELECT 1;\nCREATE TABLE t (a INT b INT)");
    assert_eq!(refusal, "cannot parse the SQL: expected ), found b at line 2, column 23");
}

#[test]
fn text_past_a_limit_is_refused_before_a_tree_is_built() {
    for text in [
        " ".repeat(limits::TEXT_BYTES + 1),
        format!("SELECT {}", "(".repeat(1_000)),
        format!("SELECT 1{}", "+1".repeat(30_000)),
        format!("SELECT f(1{0}, 2){0}", "+1".repeat(15_000)),
        format!("SELECT 1::INT{}", "[]".repeat(60_000)),
        format!("SELECT 1, 2{}", " UNION SELECT 1, 2".repeat(2_001)),
        format!("CREATE TABLE t (a {}", "ARRAY<".repeat(1_000)),
    ] {
        assert!(refusal(&text).contains("at most"), "{}", &text[..30]);
    }
}

#[test]
fn habits_from_other_databases_get_a_remedy() {
    assert!(refusal("CREATE TABLE t (a INT) WITH ('bucket' = 2)").contains("'bucket' = '2'"));
    assert!(refusal("CREATE TABLE t (a TIMESTAMP WITH TIME ZONE)").contains("WITH LOCAL TIME ZONE"));
}
