//! The records that load tests write. They are seeded, so every run and every system gets the same.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int32Array,
    Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use arrow::datatypes::{
    DataType as Arrow, Decimal128Type, Float64Type, Int32Type, Int64Type, TimestampMillisecondType,
};
use lough_client::Value;
use lough_files::{OutputFormat, RowWriter};
use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};

/// How much is generated. It is far more than a batch, so no codec sees a record twice.
const POOL_BYTES: usize = 16 << 20;
/// From this size on, an event has twenty columns and not six.
const WIDE_BYTES: usize = 800;
/// About what an order takes in Arrow.
const ORDER_BYTES: usize = 90;

const ACTIONS: &[&str] = &["view", "view", "view", "click", "click", "search", "add_to_cart", "purchase"];
const COUNTRIES: &[&str] = &["US", "US", "DE", "GB", "IN", "BR", "JP", "FR", "IE", "CA"];
const DEVICES: &[&str] = &["desktop", "mobile", "mobile", "tablet"];
const LANGUAGES: &[&str] = &["en-US", "en-GB", "de-DE", "pt-BR", "ja-JP", "fr-FR"];
const PLATFORMS: &[&str] = &[
    "Windows NT 10.0; Win64; x64",
    "Macintosh; Intel Mac OS X 10_15_7",
    "X11; Linux x86_64",
    "Linux; Android 14",
];
const STATUSES: &[&str] = &["placed", "placed", "paid", "paid", "packed", "shipped", "delivered", "returned"];

/// What a record looks like.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Payload {
    /// A web shop's click event, in typed columns. Its size is that of its JSON
    Events,
    /// The same event as JSON text, in one column
    Json,
    /// Incompressible bytes, in one column
    Random,
    /// A web shop's order, in ten columns of seven types
    Orders,
}

/// Records to cycle through. The first column is `id`, which a test replaces with a running number.
pub fn pool(payload: Payload, record_bytes: usize) -> Result<RecordBatch> {
    let record_bytes = if payload == Payload::Orders { ORDER_BYTES } else { record_bytes };
    let (count, mut random) = ((POOL_BYTES / record_bytes).max(16), SmallRng::seed_from_u64(1));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values((100_000_000..).take(count)));
    let content: ArrayRef = match payload {
        Payload::Events => return events(ids, record_bytes, &mut random),
        Payload::Orders => return orders(ids, &mut random),
        Payload::Json => Arc::new(StringArray::from_iter_values(
            json_lines(&events(ids.clone(), record_bytes, &mut random)?)?.lines(),
        )),
        Payload::Random => {
            let mut bytes = vec![0; count * record_bytes];
            random.fill_bytes(&mut bytes);
            Arc::new(BinaryArray::from_iter_values(bytes.chunks(record_bytes)))
        }
    };
    Ok(RecordBatch::try_from_iter([("id", ids), ("payload", content)])?)
}

/// The pool's values, one record after another.
pub fn values(pool: &RecordBatch) -> Vec<Value<'_>> {
    (0..pool.num_rows()).flat_map(|row| pool.columns().iter().map(move |column| value(column, row))).collect()
}

fn value(column: &ArrayRef, row: usize) -> Value<'_> {
    match column.data_type() {
        _ if column.is_null(row) => Value::Null,
        Arrow::Int32 => column.as_primitive::<Int32Type>().value(row).into(),
        Arrow::Int64 => column.as_primitive::<Int64Type>().value(row).into(),
        Arrow::Float64 => column.as_primitive::<Float64Type>().value(row).into(),
        Arrow::Decimal128(_, scale) => {
            Value::Decimal(column.as_primitive::<Decimal128Type>().value(row), *scale as u8)
        }
        Arrow::Timestamp(..) => {
            column.as_primitive::<TimestampMillisecondType>().value_as_datetime(row).into()
        }
        Arrow::Boolean => column.as_boolean().value(row).into(),
        Arrow::Utf8 => column.as_string::<i32>().value(row).into(),
        _ => column.as_binary::<i32>().value(row).into(),
    }
}

fn json_lines(rows: &RecordBatch) -> Result<String> {
    let mut text = Vec::new();
    let mut writer = RowWriter::new(&mut text, OutputFormat::Jsonl);
    writer.write(rows)?;
    writer.end_result()?;
    drop(writer);
    Ok(String::from_utf8(text)?)
}

/// Events whose JSON averages `record_bytes`, or as little as their columns allow. Free text makes up the rest.
fn events(ids: ArrayRef, record_bytes: usize, random: &mut SmallRng) -> Result<RecordBatch> {
    let count = ids.len();
    let words = Words::new(random);
    let mut now_ms = 1_700_000_000_000_i64;
    let mut source = Columns { random, count, columns: vec![("id", ids)] };
    source.numbers("time", |random| {
        now_ms += random.random_range(0..3);
        now_ms
    });
    source.numbers("user", |random| random.random_range(1..10_000_000));
    source.choice("action", ACTIONS);
    source.choice("country", COUNTRIES);
    let prices = (0..count).map(|_| f64::from(source.random.random_range(99..50_000)) / 100.0);
    source.columns.push(("price", Arc::new(Float64Array::from_iter_values(prices))));
    if record_bytes >= WIDE_BYTES {
        source.text("session", |random| format!("{:032x}", random.random::<u128>()));
        source.text("ip", |random| std::net::Ipv4Addr::from(random.random::<u32>()).to_string());
        source.choice("device", DEVICES);
        source.choice("language", LANGUAGES);
        source.text("agent", |random| {
            let (platform, version) = (PLATFORMS[random.random_range(0..PLATFORMS.len())], random.random_range(110..130));
            format!("Mozilla/5.0 ({platform}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{version}.0.0.0 Safari/537.36")
        });
        source.text("url", |random| {
            format!(
                "https://shop.example/{}/{}",
                words.phrase(random, 24, '-'),
                random.random_range(0..1_000_000)
            )
        });
        source.text("referrer", |random| {
            format!("https://search.example/results?q={}", words.phrase(random, 16, '+'))
        });
        source.text("title", |random| words.phrase(random, 40, ' '));
        source.numbers("product", |random| random.random_range(1..1_000_000));
        source.numbers("quantity", |random| random.random_range(1..6));
        source.numbers("load_ms", |random| random.random_range(20..4000));
        source
            .numbers("screen_width", |random| [390, 412, 1366, 1440, 1920, 2560][random.random_range(0..6)]);
        let signed_in = BooleanArray::from_iter((0..count).map(|_| Some(source.random.random_bool(0.4))));
        source.columns.push(("signed_in", Arc::new(signed_in)));
    }
    let used_bytes = json_lines(&RecordBatch::try_from_iter(source.columns.clone())?)?.len() / count
        + r#","text":"""#.len();
    if record_bytes > used_bytes {
        source.text("text", |random| words.phrase(random, record_bytes - used_bytes, ' '));
    }
    Ok(RecordBatch::try_from_iter(source.columns)?)
}

/// Orders, of which a third have no note.
fn orders(ids: ArrayRef, random: &mut SmallRng) -> Result<RecordBatch> {
    let words = Words::new(random);
    let mut now_ms = 1_700_000_000_000_i64;
    let mut source = Columns { random, count: ids.len(), columns: vec![("id", ids)] };
    let times = TimestampMillisecondArray::from(source.draw(|random| {
        now_ms += random.random_range(0..3);
        now_ms
    }));
    source.add("time", times);
    source.numbers("user", |random| random.random_range(1..10_000_000));
    source.choice("status", STATUSES);
    source.choice("country", COUNTRIES);
    let quantities = Int32Array::from(source.draw(|random| random.random_range(1..6)));
    source.add("quantity", quantities);
    let cents = Decimal128Array::from(source.draw(|random| random.random_range(99..50_000)));
    source.add("price", cents.with_precision_and_scale(12, 2)?);
    let weights =
        Float64Array::from(source.draw(|random| f64::from(random.random_range(10..30_000)) / 1000.0));
    source.add("weight", weights);
    let gifts = BooleanArray::from(source.draw(|random| random.random_bool(0.1)));
    source.add("gift", gifts);
    let notes = StringArray::from(source.draw(|random| {
        let len = random.random_range(10..60);
        random.random_ratio(2, 3).then(|| words.phrase(random, len, ' '))
    }));
    source.add("note", notes);
    let nullable = source.columns.into_iter().map(|(name, column)| (name, column, name != "id"));
    Ok(RecordBatch::try_from_iter_with_nullable(nullable)?)
}

struct Columns<'a> {
    random: &'a mut SmallRng,
    count: usize,
    columns: Vec<(&'static str, ArrayRef)>,
}

impl Columns<'_> {
    fn draw<T>(&mut self, mut next: impl FnMut(&mut SmallRng) -> T) -> Vec<T> {
        (0..self.count).map(|_| next(self.random)).collect()
    }

    fn add(&mut self, name: &'static str, column: impl Array + 'static) {
        self.columns.push((name, Arc::new(column)));
    }

    fn numbers(&mut self, name: &'static str, next: impl FnMut(&mut SmallRng) -> i64) {
        let numbers = Int64Array::from(self.draw(next));
        self.add(name, numbers);
    }

    fn text<T: AsRef<str>>(&mut self, name: &'static str, next: impl FnMut(&mut SmallRng) -> T) {
        let texts = StringArray::from_iter_values(self.draw(next));
        self.add(name, texts);
    }

    fn choice(&mut self, name: &'static str, choices: &[&str]) {
        self.text(name, |random| choices[random.random_range(0..choices.len())]);
    }
}

/// A vocabulary whose words are as unevenly common as a language's.
struct Words(Vec<String>);

impl Words {
    fn new(random: &mut SmallRng) -> Self {
        let mut word = |_| (0..random.random_range(2..10)).map(|_| random.random_range('a'..='z')).collect();
        Self((0..5000).map(&mut word).collect())
    }

    fn phrase(&self, random: &mut SmallRng, len: usize, separator: char) -> String {
        let mut phrase = String::new();
        while phrase.len() < len {
            let rank = (self.0.len() as f64).powf(random.random()) as usize;
            phrase.push_str(&self.0[rank - 1]);
            phrase.push(separator);
        }
        phrase.truncate(len);
        phrase
    }
}
