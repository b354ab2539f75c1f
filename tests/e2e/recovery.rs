//! The log after crashes, torn writes, damage and failing disks.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use lough_client::{Changes, ErrorKind, Offset, ProducerOptions, Seek, Start, Table};
use lough_common::batch::{Batch, Compression, Header};
use lough_common::wire::{Frame, Reply, Request};
use lough_common::{ProducerId, Sequence};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::fixture::{Fixture, Site, files, lines};
use crate::pairs::{self, KEYED, LOG, pairs};
use crate::simulated_disk::SimulatedDisk;
use crate::switchboard::Switchboard;

fn simulated() -> (Site, SimulatedDisk) {
    let disk = SimulatedDisk::default();
    (Site { disk: Arc::new(disk.clone()), ..Site::new() }, disk)
}

/// Cuts the power, and starts a node on what is left.
async fn crash(fixture: Fixture, disk: &mut SimulatedDisk) -> Fixture {
    *disk = disk.reboot(&mut SmallRng::seed_from_u64(0));
    _ = fixture.node.shutdown().await;
    Site { disk: Arc::new(disk.clone()), ..fixture.site }.start().await
}

/// The files of a running node, as a `kill -9` would leave them.
struct Image(Vec<(PathBuf, Vec<u8>)>);

impl Image {
    fn of(site: &Site) -> Self {
        let read = |path: PathBuf| {
            Some((path.strip_prefix(site.data_dir()).unwrap().into(), std::fs::read(path).ok()?))
        };
        Self(
            files(&site.data_dir(), "")
                .into_iter()
                .filter_map(read)
                .filter(|(path, _): &(PathBuf, _)| !path.starts_with("keys"))
                .collect(),
        )
    }

    /// The one file whose name ends in `extension` and that contains `needle`, and where it does.
    fn find(&mut self, extension: &str, needle: &str) -> (PathBuf, &mut Vec<u8>, usize) {
        let mut found =
            self.0.iter_mut().filter(|(path, _)| path.to_str().unwrap().ends_with(extension)).filter_map(
                |(path, bytes)| {
                    let at = bytes.windows(needle.len()).position(|window| window == needle.as_bytes())?;
                    Some((path.clone(), bytes, at))
                },
            );
        let only = found.next().unwrap();
        assert!(found.next().is_none());
        only
    }

    fn restore(&self, config: &Site) -> Site {
        let site = Site { config: config.config.clone(), ..Site::new() };
        std::fs::create_dir_all(site.data_dir().join("log")).unwrap();
        for (path, bytes) in &self.0 {
            let path = site.data_dir().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, bytes).unwrap();
        }
        site
    }
}

fn small_site() -> Site {
    let mut site = Site::new();
    (site.config.shards, site.config.checkpoint_bytes) = (1, 1 << 20);
    site
}

fn assert_names(error: lough_client::Error, file: &Path) {
    assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
    assert!(error.to_string().contains(file.to_str().unwrap()), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unsynced_last_batch_may_be_cut_at_any_byte() {
    let fixture = small_site().start().await;
    let table = fixture.create("t", LOG).await;
    let (acknowledged, last) = (pairs(0..3, "acknowledged"), pairs(3..4, "torn"));
    fixture.write(&table, &acknowledged).await;
    fixture.node.checkpoint().await.unwrap();
    let synced_len = Image::of(&fixture.site).find(".segment", "acknowledged0").1.len();
    fixture.write(&table, &last).await;
    let mut whole = Image::of(&fixture.site);
    let segment = whole.find(".segment", "torn3").1.clone();
    let (_, journal, at) = whole.find(".journal", "torn3");
    let (journal, frame) = (journal.clone(), at - at % 4096);
    let frame_len = journal[frame..frame + 4096].iter().rposition(|&byte| byte != 0).unwrap() + 1;

    // The write reached the journal only in part, and so was never acknowledged or applied.
    let torn_journals = (0..frame_len).map(|kept| (frame + kept, synced_len, acknowledged.clone()));
    // It is whole in the journal, and only part of its copy in the segment reached the disk.
    let torn_segments =
        (synced_len..segment.len()).map(|kept| (journal.len(), kept, [&acknowledged[..], &last].concat()));
    let mut image = whole;
    let place =
        |image: &Image, bytes: &[u8]| image.0.iter().position(|(_, content)| content == bytes).unwrap();
    let (journal_place, segment_place) = (place(&image, &journal), place(&image, &segment));
    for (journal_len, segment_len, mut expected) in torn_journals.chain(torn_segments) {
        image.0[journal_place].1 = [&journal[..journal_len], &vec![0; journal.len() - journal_len]].concat();
        image.0[segment_place].1 = segment[..segment_len].into();
        let recovered = image.restore(&fixture.site).start().await;
        recovered.write(&table, &pairs(9..10, "next")).await;
        expected.extend(pairs(9..10, "next"));
        assert_eq!(pairs::consume(&recovered.client, &table, Start::Earliest).await.unwrap(), expected);
        assert_eq!(
            recovered.client.offsets(&table, Seek::Latest).await.unwrap(),
            [Offset(expected.len() as u64)]
        );
        recovered.node.shutdown().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flipped_bit_in_the_journal_or_the_catalog_stops_the_start_and_changes_nothing() {
    let fixture = small_site().start().await;
    let table = fixture.create("precious", LOG).await;
    fixture.node.checkpoint().await.unwrap();
    fixture.write(&table, &pairs(0..1, "first")).await;
    fixture.write(&table, &pairs(1..2, "last")).await;
    let is_sealed = async || {
        let mut image = Image::of(&fixture.site);
        let (_, journal, at) = image.find(".journal", "last1");
        journal[at.next_multiple_of(4096)..].iter().any(|&byte| byte != 0)
    };
    crate::fixture::eventually("the journal's last frame is sealed", is_sealed).await;

    let targets = [
        (".journal", "first0", false),
        (".journal", "first0", true),
        (".journal", "last1", false),
        ("catalog.checkpoint", "precious", false),
    ];
    for (extension, needle, in_header) in targets {
        let mut image = Image::of(&fixture.site);
        let (path, bytes, at) = image.find(extension, needle);
        bytes[if in_header { at - at % 4096 + 9 } else { at }] ^= 1;
        let site = image.restore(&fixture.site);
        assert_names(site.try_start().await.err().unwrap(), &path);
        assert!(image.0 == Image::of(&site).0, "a refused start changed the data folder");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flipped_bit_in_a_segment_fails_its_readers_and_no_others() {
    let fixture = small_site().start().await;
    let (table, other) = (fixture.create("t", LOG).await, fixture.create("other", LOG).await);
    fixture.write(&table, &pairs(0..2, "sound")).await;
    fixture.write(&table, &pairs(2..4, "flipped")).await;
    fixture.write(&other, &pairs(0..2, "other")).await;
    fixture.node.shutdown().await.unwrap();

    let segment_len = Image::of(&fixture.site).find(".segment", "flipped2").1.len();
    for at in (0..segment_len).step_by(7) {
        let mut image = Image::of(&fixture.site);
        let (path, bytes, _) = image.find(".segment", "flipped2");
        bytes[at] ^= 4;
        let (damaged, recovered) = (bytes.clone(), image.restore(&fixture.site).start().await);
        assert_names(pairs::consume(&recovered.client, &table, Start::Earliest).await.unwrap_err(), &path);
        assert_eq!(recovered.union(&other).await, pairs(0..2, "other"));
        recovered.node.shutdown().await.unwrap();
        assert_eq!(std::fs::read(recovered.site.data_dir().join(path)).unwrap(), damaged);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_or_shortened_file_stops_the_start() {
    let fixture = small_site().start().await;
    let table = fixture.create("t", LOG).await;
    fixture.write(&table, &pairs(0..2, "kept")).await;
    fixture.node.checkpoint().await.unwrap();
    fixture.write(&table, &pairs(2..4, "journaled")).await;

    let mut image = Image::of(&fixture.site);
    let (path, bytes, _) = image.find(".segment", "kept0");
    bytes.truncate(10);
    assert_names(image.restore(&fixture.site).try_start().await.err().unwrap(), &path);
    for lost in ["identity", "shard-0.checkpoint", ".segment", ".journal", "start"] {
        let mut image = Image::of(&fixture.site);
        image.0.retain(|(path, _)| !path.to_str().unwrap().ends_with(lost));
        assert!(image.restore(&fixture.site).try_start().await.is_err(), "started without {lost}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_failed_sync_nothing_more_is_acknowledged() {
    for failing in [".journal", ".segment"] {
        let (site, mut disk) = simulated();
        let fixture = site.start().await;
        let table = fixture.create("t", LOG).await;
        fixture.write(&table, &pairs(0..5, "safe")).await;
        disk.fail_next_sync_of(failing);
        let options = ProducerOptions { patience: Duration::from_millis(50), ..ProducerOptions::default() };
        let mut producer = fixture.client.producer_with(&table, options);
        if failing == ".segment" {
            assert!(fixture.node.checkpoint().await.is_err());
        }
        producer.write(pairs::batch(&pairs(5..9, "lost"))).await.unwrap();
        assert!(producer.flush().await.unwrap_err().to_string().contains("Input/output error"));
        assert_eq!(producer.receipts().delivery().written, 0);
        // The disk would now say that a sync worked.
        assert!(fixture.node.checkpoint().await.is_err());
        assert!(fixture.client.create_database("more").await.is_err());

        assert_eq!(crash(fixture, &mut disk).await.union(&table).await, pairs(0..5, "safe"));
    }
}

/// Sends one write of three rows for each sequence, all before the first reply.
async fn append(fixture: &Fixture, table: &Table, sequences: Range<u64>) -> Vec<Range<Offset>> {
    let request = |sequence: u64| {
        let header = Header { producer: ProducerId(42), sequence: Sequence(sequence), ..Header::default() };
        let rows = Changes::inserts(pairs::batch(&pairs(sequence as i64 * 3..sequence as i64 * 3 + 3, "v")));
        let batch = Batch::encode(header, &rows, &table.schema.for_writes(), Compression::Lz4).unwrap();
        let follows = vec![(sequence > sequences.start).then(|| Sequence(sequence - 1))];
        Ok(Frame {
            message: Request::Append { table: table.id, bucket_count: table.bucket_count, follows },
            batches: vec![batch],
        })
    };
    let requests: Vec<_> = sequences.clone().map(request).collect();
    let replies: Vec<Frame<Reply>> =
        fixture.session.converse(stream::iter(requests).boxed()).try_collect().await.unwrap();
    let offsets =
        |frame: Frame<Reply>| if let Reply::Appended(results) = frame.message { results } else { panic!() };
    replies.into_iter().flat_map(offsets).map(Result::unwrap).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_resent_after_a_restart_get_their_first_offsets() {
    for (definition, checkpointed) in [(LOG, false), (LOG, true), (KEYED, false), (KEYED, true)] {
        let (site, mut disk) = simulated();
        let fixture = site.start().await;
        let table = fixture.create("t", &format!("{definition} WITH ('bucket' = '1')")).await;
        let first = append(&fixture, &table, 0..5).await;
        if checkpointed {
            fixture.node.checkpoint().await.unwrap();
        }
        let fixture = crash(fixture, &mut disk).await;
        let again = append(&fixture, &table, 0..6).await;
        assert_eq!((&again[..5], &again[5]), (&first[..], &(Offset(15)..Offset(18))));
        assert_eq!(
            pairs::consume(&fixture.client, &table, Start::Earliest).await.unwrap(),
            pairs(0..18, "v")
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_that_loses_replies_writes_each_row_once_and_in_order() {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", LOG).await;
    let (switchboard, mut replies) = (Switchboard::new(&fixture.session), 0);
    switchboard.lose_replies(move |_| {
        replies += 1;
        replies % 3 == 0
    });
    let mut producer = switchboard.client().producer(&table);
    for start in (0..300).step_by(10) {
        producer.write(pairs::batch(&pairs(start..start + 10, "v"))).await.unwrap();
        producer.receipts().written((start as u64).saturating_sub(20)).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert_eq!(pairs::consume(&fixture.client, &table, Start::Earliest).await.unwrap(), pairs(0..300, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_goes_on_after_it_has_expired_and_the_node_has_crashed() {
    let (mut site, mut disk) = simulated();
    site.config.producer_expiry = Duration::ZERO;
    let fixture = site.start().await;
    let table = fixture.create("t", LOG).await;
    append(&fixture, &table, 0..2).await;
    let written_ms = lough_common::clock::now_ms();
    crate::fixture::eventually("the producer has been idle", async || {
        lough_common::clock::now_ms() > written_ms
    })
    .await;
    fixture.node.checkpoint().await.unwrap();

    let fixture = crash(fixture, &mut disk).await;
    assert_eq!(append(&fixture, &table, 2..4).await, [Offset(6)..Offset(9), Offset(9)..Offset(12)]);
    assert_eq!(fixture.union(&table).await, pairs(0..12, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn when_the_second_checkpoint_fails_the_first_still_restores_every_key() {
    for failing in ["keys.generation", ".segment", ".checkpoint"] {
        let (site, mut disk) = simulated();
        let fixture = site.start().await;
        let table = fixture.create("t", KEYED).await;
        fixture.write(&table, &pairs(0..100, "old")).await;
        fixture.node.checkpoint().await.unwrap();
        fixture.write(&table, &pairs(50..150, "new")).await;
        pairs::write(&fixture.client, &table, pairs::deletes(0..10)).await.unwrap();
        disk.fail_next_sync_of(failing);
        assert!(fixture.node.checkpoint().await.is_err());

        let fixture = crash(fixture, &mut disk).await;
        let found = fixture
            .client
            .lookup(&table, &pairs::batch(&pairs(0..200, "")).project(&[0]).unwrap())
            .await
            .unwrap();
        assert_eq!(pairs::of(&found.rows), [pairs(10..50, "old"), pairs(50..150, "new")].concat());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_added_since_the_last_checkpoint_keeps_its_values_in_key_state() {
    let (site, mut disk) = simulated();
    let fixture = site.start().await;
    let before = fixture.create("t", KEYED).await;
    fixture.write(&before, &pairs(0..2, "v")).await;
    fixture.node.checkpoint().await.unwrap();
    fixture.sql("ALTER TABLE db.t ADD (w INT, x INT); UPDATE db.t SET w = 7 WHERE k = 1").await;
    assert_eq!(fixture.client.begin_exclusive(&before).await.err().unwrap().kind(), ErrorKind::Conflict);

    let fixture = crash(fixture, &mut disk).await;
    let (after, keys) = (
        fixture.client.table(&before.name).await.unwrap(),
        pairs::batch(&pairs(0..2, "")).project(&[0]).unwrap(),
    );
    assert_eq!(lines(&[fixture.client.lookup(&after, &keys).await.unwrap().rows]), ["0,v0,,", "1,v1,7,"]);
    assert_eq!(lines(&[fixture.client.lookup(&before, &keys).await.unwrap().rows]), ["0,v0", "1,v1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_node_cannot_open_a_folder_that_is_in_use() {
    let fixture = Fixture::start().await;
    assert!(fixture.site.try_start().await.err().unwrap().to_string().contains("another node is using"));
    assert_eq!(fixture.restart().await.client.databases().await.unwrap(), Vec::<String>::new());
}
