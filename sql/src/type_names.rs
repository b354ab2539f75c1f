//! Puts SQL's names of types in Arrow's messages.

const NAMES: [(&str, &str); 13] = [
    ("Boolean", "BOOLEAN"),
    ("Int8", "TINYINT"),
    ("Int16", "SMALLINT"),
    ("Int32", "INT"),
    ("Int64", "BIGINT"),
    ("Float32", "FLOAT"),
    ("Float64", "DOUBLE"),
    ("Decimal128", "DECIMAL"),
    ("Decimal256", "DECIMAL"),
    ("Utf8", "STRING"),
    ("Utf8View", "STRING"),
    ("Binary", "BYTES"),
    ("Date32", "DATE"),
];

/// What is in quotes is the user's value, and stays as it is.
pub fn in_sql_terms(message: &str) -> String {
    // The space tells an opening quote from the apostrophe in "Can't".
    let opening = [" '", " \""].iter().filter_map(|quote| message.find(quote)).min();
    let (before, rest) = message.split_at(opening.unwrap_or(message.len()));
    let (quoted, after) = rest.split_at(rest.rfind(['\'', '"']).unwrap_or(0));
    [&rename(before), quoted, &rename(after)].concat()
}

fn rename(text: &str) -> String {
    let ends_word = |character: char| !character.is_alphanumeric();
    let pieces = text.split_inclusive(ends_word).flat_map(|piece| {
        let (word, end) = piece.split_at(piece.trim_end_matches(ends_word).len());
        [NAMES.iter().find(|(arrow, _)| *arrow == word).map_or(word, |(_, sql)| sql), end]
    });
    pieces.collect()
}
