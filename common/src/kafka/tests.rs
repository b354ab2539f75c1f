use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::batch::{Batch, Header};
use crate::{ErrorKind, Offset, Schema};

fn batch(codec: Codec, records: &[Record]) -> KafkaBatch {
    let offset_count = records.last().map_or(1, |last| last.offset_delta + 1);
    let mut builder = BatchBuilder::new(Head { codec, ..Head::plain(offset_count, 1000) });
    records.iter().for_each(|record| builder.push(record));
    builder.finish().unwrap()
}

#[test]
fn records_come_back_through_every_codec() {
    let long = [7; 300];
    let records = [
        Record::new(0, 1000, None, Some(b"")),
        Record::new(1, i64::MIN, Some(b""), None),
        Record::new(200, 5_000_000_000, Some(b"key"), Some(&long)),
    ];
    for codec in Codec::ALL {
        let batch = KafkaBatch::parse(batch(codec, &records).bytes().clone()).unwrap();
        batch.verify().unwrap();
        assert_eq!((batch.head().record_count, batch.head().max_timestamp_ms), (3, 5_000_000_000));
        let (unpacked, mut found) = (batch.unpack(1 << 20).unwrap(), Vec::new());
        unpacked
            .each(|record| {
                found.push(record);
                Ok(())
            })
            .unwrap();
        assert_eq!(found, records);
    }
}

#[test]
fn decompression_stops_at_its_limit() {
    let zeros = vec![0; 1 << 20];
    for codec in &Codec::ALL[1..] {
        let refusal = batch(*codec, &[Record::new(0, 0, None, Some(&zeros))]).unpack(1 << 16).err();
        assert_eq!(refusal.unwrap().kind(), ErrorKind::OutOfRange);
    }
}

#[test]
fn changed_bytes_fail_the_checksum_and_never_panic() {
    let mut random = StdRng::seed_from_u64(1);
    let records: Vec<_> = (0..5).map(|delta| Record::new(delta, 0, Some(b"key"), Some(b"value"))).collect();
    for codec in Codec::ALL.repeat(400) {
        let mut bytes = batch(codec, &records).bytes().to_vec();
        let position = random.random_range(PLACE_BYTES..bytes.len());
        bytes[position] ^= random.random_range(1..=255);
        if let Ok(batch) = KafkaBatch::parse(bytes.into()) {
            assert!(batch.verify().is_err());
            _ = batch.unpack(1 << 20).and_then(|records| records.each(|_| Ok(())));
        }
    }
}

#[test]
fn rows_are_cut_where_compaction_left_gaps() {
    let records = [0, 1, 2, 5, 6, 9].map(|delta| Record::new(delta, 0, None, None));
    let header = Header { base_offset: Offset(100), ..Header::default() };
    let stored = Batch::of_records(header, &batch(Codec::Lz4, &records));
    let columns = Schema::new(fields(), &[]).unwrap().all();
    let runs = runs(&stored, Offset(101)..Offset(109), &columns).unwrap();
    assert_eq!(
        Vec::from_iter(runs.iter().map(|(offset, rows)| (offset.0, rows.len()))),
        [(101, 2), (105, 2)]
    );
}
