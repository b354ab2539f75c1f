//! Table options on the command line.

use std::collections::BTreeMap;

#[derive(clap::Args)]
pub struct OptionArgs {
    /// An option of the table that is created, such as bucket=8. May be repeated
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = parse)]
    options: Vec<(String, String)>,
}

impl OptionArgs {
    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.options.iter().cloned().collect()
    }
}

fn parse(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write KEY=VALUE")
}
