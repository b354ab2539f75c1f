//! The client over real QUIC.

use std::net::SocketAddr;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use chrono::{DateTime, NaiveDate};
use futures::{StreamExt, TryStreamExt, stream};
use lough_client::transport::{MAX_UDP_PAYLOAD_BYTES, QuicService};
use lough_client::{BucketId, Changes, Client, ErrorKind, Offset, Profile, RowKind, Seek, Start, Value};
use lough_common::batch::{Batch, Compression, Header};
use lough_common::clock::now_ms;
use lough_common::service::Service;
use lough_common::wire::{BucketRange, Frame, Reply, Request};
use lough_log_server::disk::LocalDisk;
use lough_log_server::{Credentials, QuicServer};

use crate::fixture::{Fixture, eventually, lines};
use crate::pairs::{self, KEYED, LOG, pairs};

struct Served {
    fixture: Fixture,
    server: QuicServer,
    profile: Profile,
    client: Client,
}

async fn serve_at(fixture: Fixture, address: SocketAddr) -> Served {
    let folder = fixture.site.data_dir();
    let credentials = Arc::new(Credentials::open(&LocalDisk, &folder).unwrap());
    let mut bound = None;
    // An earlier server's port is free once its last task has ended.
    let bind = async || {
        bound = QuicServer::bind(address, credentials.clone(), &fixture.node, None).ok();
        bound.is_some()
    };
    eventually("the port is free", bind).await;
    let server = bound.unwrap();
    let (address, ca, token) =
        (server.address().unwrap(), Credentials::authority_path(&folder), credentials.token().into());
    let profile = Profile {
        flight: None,
        server: address.to_string(),
        kafka: None,
        http: None,
        warehouse: None,
        ca,
        token,
    };
    Served { client: Client::connect(&profile).await.unwrap(), fixture, server, profile }
}

async fn serve() -> Served {
    serve_at(Fixture::start().await, ([127, 0, 0, 1], 0).into()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_token_or_another_nodes_certificate_is_refused() {
    let (ours, theirs) = (serve().await, serve().await);
    let wrong_token =
        Client::connect(&Profile { token: theirs.profile.token, ..ours.profile.clone() }).await.unwrap_err();
    assert!(
        wrong_token.kind() == ErrorKind::Denied && wrong_token.to_string().contains("token"),
        "{wrong_token}"
    );
    let wrong_authority =
        Client::connect(&Profile { ca: theirs.profile.ca, ..ours.profile }).await.unwrap_err();
    assert!(
        wrong_authority.kind() == ErrorKind::Denied && wrong_authority.to_string().contains("certificate"),
        "{wrong_authority}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_and_a_consumer_carry_on_across_a_restart() {
    let Served { fixture, server, client, .. } = serve().await;
    let table = fixture.create("t", LOG).await;
    let (mut producer, mut consumer) =
        (client.producer(&table), client.consumer(&table).open().await.unwrap());
    let expected = pairs(0..40_000, "v");
    let writing = async {
        for (key, value) in &expected {
            producer.send(&[(*key).into(), value.into()]).await.unwrap();
            tokio::task::coop::consume_budget().await;
        }
        producer.flush().await.unwrap();
    };
    let restarting = async {
        eventually("some rows are in", async || {
            fixture.client.offsets(&table, Seek::Latest).await.unwrap()[0].0 > 0
        })
        .await;
        let address = server.address().unwrap();
        server.shutdown().await;
        serve_at(fixture.restart().await, address).await
    };
    let reading = async {
        let mut seen = Vec::new();
        while seen.len() < expected.len() {
            seen.extend(pairs::of(consumer.next().await.unwrap().unwrap().changes.rows()));
        }
        seen
    };
    let ((), served, seen) = tokio::join!(writing, restarting, reading);
    assert!(seen == expected && served.fixture.union(&table).await == expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_seeks_into_the_middle_of_a_batch_and_by_time() {
    let Served { fixture, client, server: _server, .. } = serve().await;
    let table = fixture
        .create(
            "t",
            &format!("{LOG} WITH ('segment.bytes' = '200kb', 'table.log.arrow.compression.type' = 'none')"),
        )
        .await;
    let mut times = Vec::new();
    for start in (0..40_000).step_by(1000) {
        let before_ms = now_ms();
        eventually("the clock has moved", async || now_ms() > before_ms).await;
        times.push(now_ms());
        fixture.write(&table, &pairs(start..start + 1000, "v")).await;
    }
    for round in [0, 1, 17, 18, 39] {
        assert_eq!(
            client.offsets(&table, Seek::Time(times[round])).await.unwrap(),
            [Offset(round as u64 * 1000)]
        );
    }
    assert_eq!(client.offsets(&table, Seek::Time(i64::MAX)).await.unwrap(), [Offset(40_000)]);

    // After a restart, no segment has an index yet.
    let fixture = fixture.restart().await;
    let mut consumer = fixture.client.consumer(&table).start(Start::Latest).open().await.unwrap();
    for (start, first) in
        [(Start::Offsets(vec![Offset(33_333)]), 33_333), (Start::Time(times[9]), 9000), (Start::Earliest, 0)]
    {
        consumer.seek(start).await.unwrap();
        let records = consumer.next().await.unwrap().unwrap();
        assert_eq!(
            (records.position.unwrap().offset, pairs::of(records.changes.rows())[0].0),
            (Offset(first), first as i64)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_that_are_not_asked_for_never_leave_the_node() {
    let served = serve().await;
    let table = served
        .fixture
        .create("t", &format!("{LOG} WITH ('table.log.arrow.compression.type' = 'none')"))
        .await;
    served.fixture.write(&table, &pairs(0..100, "secret")).await;
    let mut consumer = served.client.consumer(&table).columns(["k"]).open().await.unwrap();
    let records = consumer.next().await.unwrap().unwrap();
    assert_eq!(records.changes.rows().columns(), &pairs::batch(&pairs(0..100, "")).columns()[..1]);

    let ranges = vec![BucketRange { bucket: BucketId(0), start: Offset(0), end: Some(Offset(100)) }];
    let content = lough_common::wire::Content::Columns(vec![table.schema.fields()[0].id]);
    let request = Request::Read { table: table.id, schema: table.schema.id(), ranges, content };
    let wire = QuicService::connect(&served.profile, MAX_UDP_PAYLOAD_BYTES).await.unwrap();
    let frames: Vec<_> =
        wire.converse(stream::iter([Ok(request.into())]).boxed()).try_collect().await.unwrap();
    let sent: Vec<u8> =
        frames.iter().flat_map(|frame| &frame.batches).flat_map(|batch| batch.body().to_vec()).collect();
    assert!(!sent.is_empty() && !sent.windows(6).any(|window| window == b"secret"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_leads_into_its_changes_without_a_gap_or_a_repeat() {
    let served = serve().await;
    let (fixture, client) = (&served.fixture, &served.client);
    let table = fixture.create("t", KEYED).await;
    fixture.write(&table, &pairs(0..100, "lake")).await;
    fixture.tiering.tier(&table.name).await.unwrap();
    fixture.write(&table, &pairs(90..110, "log")).await;
    let mut consumer = client.consumer(&table).open().await.unwrap();
    fixture.write(&table, &pairs(5..6, "later")).await;

    let (mut snapshot, mut changes) = (Vec::new(), Vec::new());
    while changes.len() < 2 {
        let records = consumer.next().await.unwrap().unwrap();
        let rows = pairs::of(records.changes.rows());
        match records.position {
            None => snapshot.extend(rows),
            Some(_) => changes.extend(
                rows.into_iter().enumerate().map(|(row, (_, value))| (records.changes.kind(row), value)),
            ),
        }
    }
    assert_eq!(pairs::sorted(snapshot), [pairs(0..90, "lake"), pairs(90..110, "log")].concat());
    assert_eq!(changes, [(RowKind::UpdateBefore, "lake5".into()), (RowKind::UpdateAfter, "later5".into())]);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_type_comes_back_the_same_from_lookup_log_and_lake() {
    let served = serve().await;
    let (fixture, client) = (&served.fixture, &served.client);
    let columns = "(k INT, a BOOLEAN, b TINYINT, c SMALLINT, d BIGINT, e FLOAT, f DOUBLE, g DECIMAL(38, 10), h STRING, i BYTES,
        j DATE, l TIME(3), m TIMESTAMP(9), n TIMESTAMP_LTZ(3), o ARRAY<STRING>, p MAP<STRING, ARRAY<INT>>,
        q ROW<x INT NOT NULL, y ROW<z STRING>>, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket' = '1')";
    let table = fixture.create("t", columns).await;
    let (long, moment) = ("é".repeat(300), DateTime::from_timestamp(-1, 123_456_789).unwrap());
    let full = [
        1.into(),
        true.into(),
        i8::MIN.into(),
        i16::MAX.into(),
        i64::MIN.into(),
        1.5.into(),
        f64::MAX.into(),
        Value::Decimal(1 - 10_i128.pow(38), 10),
        (&long).into(),
        Value::Bytes(&[0, 255]),
        NaiveDate::from_ymd_opt(1, 1, 1).unwrap().into(),
        "23:59:59.999".parse::<chrono::NaiveTime>().unwrap().into(),
        moment.naive_utc().into(),
        DateTime::from_timestamp_millis(1_700_000_000_001).unwrap().into(),
        Value::Array(&[Value::String(""), Value::Null]),
        Value::Map(&[
            (Value::String("some"), Value::Array(&[Value::Integer(7)])),
            (Value::String("none"), Value::Null),
        ]),
        Value::Row(&[Value::Integer(3), Value::Row(&[Value::Null])]),
    ];
    let mut empty = [Value::Null; 17];
    empty[0] = 2.into();
    let mut misfit = full;
    misfit[16] = Value::Row(&[Value::Null, Value::Null]);

    let mut producer = client.producer(&table);
    producer.send(&full).await.unwrap();
    assert!(producer.send(&misfit).await.unwrap_err().to_string().contains("column \"q\""));
    producer.send(&empty).await.unwrap();
    producer.flush().await.unwrap();

    let mut looked_up = Vec::new();
    for key in [1, 2] {
        looked_up.extend(client.get(&table, &[key.into()]).await.unwrap());
    }
    let expected = lines(&looked_up);
    for part in
        ["-9999999999999999999999999999.9999999999", "0001-01-01", "23:59:59.123456789", &long, "some"]
    {
        assert!(expected[0].contains(part), "{part} is not in {}", expected[0]);
    }
    assert_eq!(expected[1], "2,,,,,,,,,,,,,,,,");
    let (mut consumer, mut logged) =
        (client.consumer(&table).start(Start::Earliest).until_end(true).open().await.unwrap(), Vec::new());
    while let Some(records) = consumer.next().await.unwrap() {
        logged.push(records.changes.rows().clone());
    }
    assert_eq!(lines(&logged), expected);
    assert_eq!(fixture.sql("CALL sys.tier('db.t'); SELECT * FROM db.\"t$lake\" ORDER BY k").await, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_does_not_fit_is_refused_and_the_producer_goes_on() {
    let served = serve().await;
    let table =
        served.fixture.create("t", "(k BIGINT, v STRING NOT NULL, PRIMARY KEY (k) NOT ENFORCED)").await;
    let mut producer = served.client.producer(&table);
    let fractions =
        RecordBatch::try_from_iter([("k", Arc::new(Float64Array::from(vec![1.0, 2.5])) as ArrayRef)])
            .unwrap();
    let too_large = "x".repeat(17 << 20);
    let refusals = [
        (producer.send(&[1.into(), Value::Null]).await, "cannot be null"),
        (producer.send(&["one".into(), "v".into()]).await, "does not fit"),
        (producer.send(&[1.into()]).await, "expected 2 values"),
        (producer.send(&[1.into(), (&too_large).into()]).await, "a row may take at most"),
        (producer.write(pairs::batch(&[(1, too_large.clone())])).await, "a row may take at most"),
        (producer.send_change(RowKind::Delete, &[Value::Null, Value::Null]).await, "cannot be null"),
        (producer.write(fractions).await, "2.5 does not fit"),
    ];
    for (result, reason) in refusals {
        let error = result.unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    producer.write(pairs::batch(&pairs(0..3, "v"))).await.unwrap();
    producer.send_change(RowKind::Delete, &[0.into(), Value::Null]).await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!(served.fixture.union(&table).await, pairs(1..3, "v"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_node_refuses_a_bad_batch_that_its_client_did_not_check() {
    let served = serve().await;
    let table = served
        .fixture
        .create("t", "(k BIGINT, v STRING NOT NULL) WITH ('bucket' = '8', 'bucket-key' = 'k')")
        .await;
    let (columns, rows) = (table.schema.for_writes(), pairs::batch(&pairs(1..2, "text")));
    let bucket = lough_common::routing::route(&table, &rows).unwrap()[0];
    let encode = |bucket, changes: Changes| {
        Batch::encode(Header { bucket, ..Header::default() }, &changes, &columns, Compression::None).unwrap()
    };
    let with_values = |values: ArrayRef| {
        RecordBatch::try_from_iter([("k", rows.column(0).clone()), ("v", values)]).unwrap().into()
    };
    let mut false_count = encode(bucket, rows.clone().into());
    false_count.header.row_count = 1000;
    let bad = [
        encode(BucketId((bucket.0 + 1) % 8), rows.clone().into()),
        encode(BucketId(8), rows.clone().into()),
        encode(bucket, Changes::new(rows.clone(), vec![RowKind::Delete]).unwrap()),
        encode(bucket, with_values(arrow::array::new_null_array(&arrow::datatypes::DataType::Utf8, 1))),
        encode(bucket, with_values(Arc::new(arrow::array::BinaryArray::from_vec(vec![&[0xff, 0xfe]])))),
        encode(bucket, rows.clone().into()).prune(&columns.ids()[..1]),
        false_count,
    ];
    let wire = QuicService::connect(&served.profile, MAX_UDP_PAYLOAD_BYTES).await.unwrap();
    for batch in bad {
        let request = Frame {
            message: Request::Append {
                table: table.id,
                bucket_count: table.bucket_count,
                follows: vec![None],
            },
            batches: vec![batch],
        };
        let reply = wire.converse(stream::iter([Ok(request)]).boxed()).next().await.unwrap().unwrap().message;
        assert!(
            matches!(&reply, Reply::Appended(results) if results[0].as_ref().is_err_and(|error| error.kind() == ErrorKind::Invalid)),
            "{reply:?}"
        );
    }
    assert_eq!(served.client.offsets(&table, Seek::Latest).await.unwrap(), [Offset(0); 8]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_query_sees_part_of_a_transaction() {
    let served = serve().await;
    let table = served.fixture.create("t", &format!("{KEYED} WITH ('bucket' = '8')")).await;
    let write_rounds = async {
        for round in 0..30 {
            let mut transaction = served.client.begin(&table).await.unwrap();
            transaction.write(pairs::batch(&pairs(0..64, &format!("{round}-")))).await.unwrap();
            transaction.commit().await.unwrap();
        }
    };
    let read_forever = async {
        loop {
            let rows = served.fixture.union(&table).await;
            let tag = rows.first().map(|(_, value)| value.trim_end_matches('0'));
            assert_eq!(rows, tag.map(|tag| pairs(0..64, tag)).unwrap_or_default());
        }
    };
    tokio::select! {
        () = write_rounds => assert_eq!(served.fixture.union(&table).await, pairs(0..64, "29-")),
        never = read_forever => never,
    }
}
