//! The parts of the manual that come from the code.

use lough_common::options::{COLUMN_DECLARATIONS, DECLARATIONS, INDEX_DECLARATIONS};

#[test]
fn the_manual_lists_the_table_options_as_they_are_declared() {
    let mut table = String::from("| Option | Default | Meaning |\n|---|---|---|\n");
    for option in DECLARATIONS.iter().chain(COLUMN_DECLARATIONS).chain(INDEX_DECLARATIONS) {
        let alias: String = option.aliases.iter().map(|alias| format!(" or `{alias}`")).collect();
        let default = if option.default.is_empty() { String::new() } else { format!("`{}`", option.default) };
        table += &format!("| `{}`{alias} | {default} | {} |\n", option.key, option.help);
    }
    assert!(
        include_str!("../../docs/tables.md").contains(&format!("## Options\n\n{table}\n")),
        "docs/tables.md should have:\n{table}"
    );
}
