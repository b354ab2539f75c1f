use super::*;

#[test]
fn a_doubtful_header_asks_for_its_line() {
    for (file, line) in [
        ("name\nSmith, John\nDoe, Jane\nRoe, Rick", 1),
        ("name,city\nAnn,Cork,IE\nBob,Derry,UK", 1),
        ("1,2,3\n4,5,6", 1),
        ("1,Ann\n2,Bob", 1),
        ("Exported:,2024-03-25\n\nid,v\n1,2", 3),
        ("Exported:,2024-03-25\nBy:,Ann\nid,v\n1,2", 3),
        ("Exported:,2024-03-25,\nid,v,w\n1,2,3", 2),
        ("Report,2024\nid,v\n1,2", 2),
    ] {
        let message = created(file, InputOptions::default()).unwrap_err().to_string();
        assert!(message.contains(&format!("--header-line {line}")), "{file:?}: {message}");
    }
}

#[test]
fn the_header_line_settles_a_doubt() {
    let options = InputOptions { header_line: 1.try_into().ok(), ..Default::default() };
    assert_eq!(created("1,2\n4,5\n", options).unwrap(), "1,2\n4,5\n");
}

#[test]
fn a_clear_header_needs_no_option() {
    for table in [
        "city,2023,2024\nCork,1,2\nDerry,3,4\n",
        "name,city\nAnn,Cork\nBob,Derry\n",
        "Name,City\nAnn,Cork\nBob,Derry\n",
        "name,age\nAnn,unknown\nBob,3\n",
    ] {
        for title in ["", "Report\n", "Report\n\n"] {
            assert_eq!(created(format!("{title}{table}"), InputOptions::default()).unwrap(), table);
        }
    }
    let unnamed = created("name,\nAnn,x\nBob,y", InputOptions::default());
    assert_eq!(unnamed.unwrap(), "name,column_2\nAnn,x\nBob,y\n");
}

#[test]
fn skipped_lines_are_reported() {
    let file = input("Cities\n\nid,city\n1,Oslo\n", InputOptions::default()).unwrap();
    let titles = file.check(cities(&[])).unwrap().run(|_| Ok(())).unwrap().unwrap();
    assert_eq!(titles.skipped, ["line 1 (\"Cities\")"]);
    assert_eq!(titles.header, "line 3 (\"id,city\")");
}
