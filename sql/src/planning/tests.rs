use arrow::util::display::array_value_to_string;

use super::*;
use crate::limits;
use crate::syntax::{Statement, parse_statements};

fn answer(query: &str) -> Result<String, String> {
    answer_with(Arc::default(), query)
}

/// The rows of a query that reads no table, from a thread with the engine's stack.
fn answer_with(resources: Arc<RuntimeEnv>, query: &str) -> Result<String, String> {
    let run = async || {
        let Statement::Query { query, .. } = parse_statements(query)?.remove(0).statement else { panic!() };
        let mut state = state(resources.clone());
        // How much memory a query needs must not depend on the machine's cores.
        state.config_mut().options_mut().execution.target_partitions = 2;
        let planner = Planner::new(&state, Sources::default());
        let mut result = planner.run(planner.query(query)?.build()?).await?;
        let mut lines = Vec::new();
        while let Some(rows) = result.try_next().await? {
            let cells =
                |row| rows.columns().iter().map(move |column| array_value_to_string(column, row).unwrap());
            lines.extend((0..rows.num_rows()).map(|row| cells(row).collect::<Vec<_>>().join(",")));
        }
        Ok::<_, Failure>(lines.join(";"))
    };
    let block = || tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(run());
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(limits::STACK_BYTES).spawn_scoped(scope, block);
        thread.unwrap().join().unwrap().map_err(|failure| failure.0.to_string())
    })
}

#[test]
fn a_float_that_meets_a_decimal_keeps_its_range() {
    let readings = "FROM (VALUES (1e300), (1e-300), (NULL)) readings (d)";
    let compared = answer(&format!("SELECT d > 0.0, d IN (0.5, 0.0), d BETWEEN 0.0 AND 1.5 {readings}"));
    assert_eq!(compared.unwrap(), "true,false,false;true,false,true;,,");
    let chosen = answer(&format!("SELECT coalesce(d, 0.5), CASE WHEN d > 1 THEN d ELSE 0.5 END {readings}"));
    assert_eq!(chosen.unwrap(), "1e300,1e300;1e-300,0.5;0.5,0.5");
    let united = answer("SELECT * FROM (SELECT 0.5 AS d UNION ALL SELECT 1e300) WHERE d > 0.1 ORDER BY d");
    assert_eq!(united.unwrap(), "0.5;1e300");
    assert_eq!(answer("SELECT 0.1 + 0.2, CAST(0.1 AS FLOAT) = 0.1").unwrap(), "0.3,true");
}

#[test]
fn timestamps_compare_beyond_the_range_of_nanoseconds() {
    let versions =
        "(VALUES (TIMESTAMP '9999-12-31 00:00:00'), (TIMESTAMP '1500-01-01 00:00:00')) versions (t)";
    let compared =
        answer(&format!("SELECT t > now(), t = '9999-12-31', t < DATE '2020-01-01' FROM {versions}"));
    assert_eq!(compared.unwrap(), "true,true,false;false,false,true");
}

#[test]
fn integer_arithmetic_fails_where_it_would_wrap() {
    for overflow in
        ["value + 9223372036854775807", "value * 4611686018427387904", "-(-9223372036854775806 - value)"]
    {
        let error = answer(&format!("SELECT {overflow} FROM generate_series(2, 2)")).unwrap_err();
        assert!(error.contains("wider type"), "{overflow}: {error}");
    }
}

#[test]
fn a_sum_of_integers_is_exact_or_fails() {
    let large = "(VALUES (9223372036854775807), (1), (-5)) AS t (n)";
    assert_eq!(
        answer(&format!("SELECT sum(n), sum(DISTINCT n) / 2 FROM {large}")).unwrap(),
        "9223372036854775803,4611686018427387901"
    );
    for sum in ["sum(n)", "sum(n) OVER ()", "(SELECT sum(abs(n) - 1) + 1 FROM range(3) CROSS JOIN t)"] {
        let error = answer(&format!("WITH t AS (SELECT * FROM {large} WHERE n > 0) SELECT {sum} FROM t"))
            .unwrap_err();
        assert!(error.contains("out of range"), "{sum}: {error}");
    }
    let running = "SELECT sum(value) OVER (ORDER BY value ROWS 1 PRECEDING) FROM range(4) ORDER BY value";
    assert_eq!(answer(running).unwrap(), "0;1;3;5");
    let correlated = "SELECT a.value, (SELECT sum(b.value) FROM (SELECT value, value % 3 AS k FROM range(9)) b WHERE b.k = a.value) FROM range(4) a ORDER BY 1";
    assert_eq!(answer(correlated).unwrap(), "0,9;1,12;2,15;3,");
}

#[test]
fn rewritten_expressions_still_group_join_and_sort() {
    let rolled_up =
        "SELECT value % 2 + 1, sum(value * 2) FROM RANGE(5) GROUP BY ROLLUP (value % 2 + 1) ORDER BY 1";
    assert_eq!(answer(rolled_up).unwrap(), "1,12;2,8;,20");
    let joined = "SELECT a.value FROM range(5) a JOIN range(5) b ON a.value + 1 = b.value * 2
                  WHERE EXISTS (SELECT 1 FROM range(9) c WHERE c.value = a.value + 1) ORDER BY -a.value";
    assert_eq!(answer(joined).unwrap(), "3;1");
}

#[test]
fn takes_flinks_spellings() {
    assert_eq!(
        answer("SELECT MAP['a', value]['a'], ARRAY[ROW(1, value)][1].c1 FROM range(2)").unwrap(),
        "0,0;1,1"
    );
    assert_eq!(answer("SELECT value, value, NULL, CAST(NULL AS INT) FROM range(1)").unwrap(), "0,0,,");
    let fetched = answer("SELECT * FROM range(9) ORDER BY 1 DESC OFFSET 1 ROWS FETCH FIRST 2 ROWS ONLY");
    assert_eq!(fetched.unwrap(), "7;6");
}

#[test]
fn generated_queries_run_up_to_the_limits() {
    let alternatives: Vec<_> = (5..12_000).map(|value| format!("value = {value}")).collect();
    assert_eq!(
        answer(&format!("SELECT count(*) FROM range(9) WHERE {}", alternatives.join(" OR "))).unwrap(),
        "4"
    );
    let nested = format!("SELECT * FROM {}range(1){}", "(SELECT * FROM ".repeat(249), ")".repeat(249));
    assert_eq!(answer(&nested).unwrap(), "0");
    let united = format!("SELECT count(*) FROM (SELECT 1{})", " UNION ALL SELECT 1".repeat(100));
    assert_eq!(answer(&united).unwrap(), "101");
}

#[test]
fn a_tree_that_is_too_deep_is_an_error_and_not_a_crash() {
    for tail in ["+1".repeat(24_000), "::INT".repeat(24_000), "[1]".repeat(40_000), " IS NULL".repeat(24_000)]
    {
        assert!(answer(&format!("SELECT x{tail}")).unwrap_err().contains("at most"), "{}", &tail[..9]);
    }
    assert!(answer(&format!("SELECT 1::INT{}", "[]".repeat(40_000))).is_err());
    assert!(answer(&format!("SELECT {}true", "NOT ".repeat(40_000))).is_err());
    assert!(answer(&format!("SELECT 1 FROM t{}", ", t".repeat(4_000))).unwrap_err().contains("at most"));
}

#[test]
fn a_query_larger_than_memory_spills_or_says_what_to_do() {
    let folder = tempfile::tempdir().unwrap();
    let resources = crate::engine::resources(folder.path().into(), 32 << 20).unwrap();
    let wide = "(SELECT value, repeat('x', 100) || value AS text FROM range(500000))";
    let sorted = format!(
        "SELECT max(n), max(length(text)) FROM (SELECT text, row_number() OVER (ORDER BY text) n FROM {wide})"
    );
    assert_eq!(answer_with(resources.clone(), &sorted).unwrap(), "500000,106");
    let collected = format!("SELECT cardinality(array_agg(text)) FROM {wide}");
    assert!(answer_with(resources, &collected).unwrap_err().contains("needs more memory"));

    // A join's sorts, two on each core, need more room than one sort does.
    let resources = crate::engine::resources(folder.path().into(), 64 << 20).unwrap();
    let joined =
        format!("SELECT count(*), max(length(a.text || b.text)) FROM {wide} a JOIN {wide} b USING (value)");
    assert_eq!(answer_with(resources, &joined).unwrap(), "500000,212");
}

#[test]
fn types_hold_in_values_recursion_and_subqueries() {
    let listed = "SELECT t <= now(), d FROM (VALUES (CURRENT_TIMESTAMP, 1e300 * 0.5)) v (t, d)";
    assert_eq!(answer(listed).unwrap(), "true,5e299");
    let halved = "WITH RECURSIVE r (d) AS (SELECT 1e300 * 0.5 UNION ALL SELECT d * 0.5 FROM r WHERE d > 3e299) SELECT * FROM r";
    assert_eq!(answer(halved).unwrap(), "5e299;2.5e299");
    assert_eq!(answer("SELECT (SELECT max(value * 1e300) * 0.5 FROM range(2)) > 0.5").unwrap(), "true");
}

#[test]
fn times_convert_whatever_their_unit() {
    let seconds = answer("SELECT CAST(value AS TIMESTAMP(3)) FROM generate_series(1700000000, 1700000000)");
    assert_eq!(seconds.unwrap(), "2023-11-14T22:13:20");
    assert_eq!(answer("SELECT TIME '00:00:00' <= current_time").unwrap(), "true");
}

#[test]
fn a_rows_field_is_found_in_another_case_unless_that_is_ambiguous() {
    let rows = "FROM (SELECT named_struct('Home', named_struct('zipCode', 7), 'ab', 1, 'AB', 2) r)";
    assert_eq!(answer(&format!("SELECT r.home.zipcode, r.ab, r.AB {rows}")).unwrap(), "7,1,2");
    assert!(answer(&format!("SELECT r.Ab {rows}")).is_err());
}

/// Runs every query, so that one failure does not hide the next.
fn assert_answers(cases: &[(&str, &str)]) {
    let table = "WITH t AS (SELECT value % 2 AS k, value AS n FROM range(5))";
    let answers =
        cases.iter().map(|(query, expected)| (query, expected, answer(&format!("{table} {query}"))));
    let wrong: Vec<_> = answers.filter(|(_, expected, given)| given.as_deref() != Ok(**expected)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_widened_sum_works_in_every_clause() {
    assert_answers(&[
        (
            "SELECT value, (SELECT sum(n) FROM t WHERE k = a.value) AS s FROM range(3) a ORDER BY value",
            "0,6;1,4;2,",
        ),
        ("SELECT (SELECT sum(n) + count(*) FROM t WHERE k = a.value) FROM range(1) a", "9"),
        ("SELECT (SELECT coalesce(sum(n), 0) FROM t WHERE k = a.value + 7) FROM range(1) a", "0"),
        ("SELECT (SELECT sum(n) FROM t WHERE k = a.value HAVING sum(n) > 5) FROM range(1) a", "6"),
        ("SELECT value FROM range(3) a WHERE (SELECT sum(n) FROM t WHERE k = a.value) > 5", "0"),
        (
            "SELECT value FROM range(3) a WHERE EXISTS (SELECT k FROM t WHERE k = a.value GROUP BY k HAVING sum(n) < 5)",
            "1",
        ),
        ("SELECT value FROM range(9) WHERE value IN (SELECT sum(n) FROM t GROUP BY k) ORDER BY 1", "4;6"),
        ("SELECT k FROM t GROUP BY k HAVING sum(n) > 5", "0"),
        ("SELECT k FROM t GROUP BY k ORDER BY sum(n)", "1;0"),
        ("SELECT k, grouping(k), sum(n) FROM t GROUP BY ROLLUP (k) ORDER BY sum(n)", "1,0,4;0,0,6;,1,10"),
        ("SELECT sum(DISTINCT k), sum(n) FILTER (WHERE k = 1), sum(n + 1) FROM t", "1,4,15"),
        ("SELECT sum(DISTINCT k) FROM t", "1"),
        (
            "SELECT sum(sum(n)) OVER (ORDER BY k), rank() OVER (ORDER BY sum(n)) FROM t GROUP BY k ORDER BY k",
            "6,2;10,1",
        ),
        (
            "SELECT sum(DISTINCT k) OVER (), sum(DISTINCT k) OVER (ORDER BY n ROWS 1 PRECEDING) FROM t ORDER BY n LIMIT 2",
            "1,0;1,1",
        ),
    ]);
}

#[test]
fn decimals_are_exact_or_fail() {
    let terms =
        |values: &str| format!("FROM (SELECT CAST(v AS DECIMAL(38, 0)) x FROM (VALUES {values}) t (v))");
    let (nines, large) = ("9".repeat(38), format!("6{}", "0".repeat(37)));
    for value in [&nines, &large] {
        let twice = terms(&format!("({value}), ({value})"));
        for overflow in ["sum(x)", "sum(x) OVER ()", "sum(DISTINCT x) * 2", "x + x", "-x - x"] {
            let error = answer(&format!("SELECT {overflow} {twice}")).unwrap_err();
            assert!(error.contains("too ") || error.contains("Overflow"), "{overflow}: {error}");
        }
        assert_eq!(answer(&format!("SELECT avg(x) {twice}")).unwrap(), format!("{value}.0000"));
    }
    let cancelling = terms(&format!("({nines}), ({nines}), (-{nines})"));
    assert_eq!(answer(&format!("SELECT sum(x) {cancelling}")).unwrap(), nines);
    let mean = answer(&format!("SELECT avg(CAST({} AS DECIMAL(38, 0))) FROM range(50000)", &nines[..34]));
    assert_eq!(mean.unwrap(), format!("{}.0000", &nines[..34]));
}

#[test]
fn dates_compare_with_timestamps_beyond_the_range_of_nanoseconds() {
    let compared = "SELECT d > now(), d > TIMESTAMP '2020-01-01 00:00:00', d BETWEEN now() AND d,
                           d = CAST('9999-12-31' AS TIMESTAMP(3))
                    FROM (VALUES (DATE '9999-12-31'), (DATE '1500-01-01')) t (d)";
    assert_eq!(answer(compared).unwrap(), "true,true,true,true;false,false,false,false");
}

#[test]
fn computed_columns_are_named_by_their_sql() {
    for (query, expected) in [
        ("SELECT 1.0/3, 1e3, sum(value), count(*) FROM range(1)", "1.0 / 3|1e3|sum(value)|count(*)"),
        ("SELECT value, value, 1, 1, 2 AS b, -value FROM range(1)", "value|value:2|1|1:4|b|-value"),
        ("SELECT *, CAST(t.value AS INT) FROM range(1) t", "value|CAST(t.value AS INT)"),
        ("(SELECT 1 + 1) UNION ALL SELECT 3 ORDER BY 1", "1 + 1"),
    ] {
        let Statement::Query { query, .. } = parse_statements(query).unwrap().remove(0).statement else {
            panic!()
        };
        let plan = Planner::new(&state(Arc::default()), Sources::default()).query(query).unwrap();
        let names: Vec<_> = plan.schema().fields().iter().map(|field| field.name().as_str()).collect();
        assert_eq!(names.join("|"), expected);
    }
}

#[test]
fn named_columns_still_sort_and_group() {
    assert_answers(&[
        ("SELECT DISTINCT t.k + 1.5 FROM t ORDER BY t.k + 1.5 DESC", "2.5;1.5"),
        ("SELECT t.k + 1, count(*) FROM t GROUP BY 1 HAVING count(*) > 1 ORDER BY count(*), 1", "2,2;1,3"),
        ("SELECT sum(t.n), sum(t.n) FROM t GROUP BY k ORDER BY sum(t.n) + 1, max(n)", "4,4;6,6"),
        ("SELECT DISTINCT count(*), sum(n) FROM t GROUP BY k ORDER BY sum(n), count(*)", "2,4;3,6"),
        ("SELECT count(*) FROM t GROUP BY k ORDER BY k", "3;2"),
        ("SELECT CAST(n AS STRING) FROM t ORDER BY n DESC LIMIT 1", "4"),
        (
            "SELECT row_number() OVER (ORDER BY n) FROM t ORDER BY row_number() OVER (ORDER BY n) DESC LIMIT 1",
            "5",
        ),
        ("SELECT unnest(ARRAY[2, 1]) ORDER BY 1", "1;2"),
        ("SELECT unnest(named_struct('a', 1, 'b', 2))", "1,2"),
    ]);
}

#[test]
fn text_in_double_quotes_gets_a_hint() {
    assert!(answer(r#"SELECT 1 FROM range(1) WHERE value = "Cork""#).unwrap_err().contains("single quotes"));
}
