//! Sorts a log table's files along a curve, in bounded memory.
//!
//! Rows that do not fit are dealt into piles by sampled bounds, and each pile is then sorted in turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, interleave_record_batch, take_record_batch};
use arrow::row::Rows;
use futures::TryStreamExt;
use lough_common::{Error, Result, Table};

use super::curve::{self, Curve, MOST_AXES};
use crate::data_file::{Destination, FileWriter, Shape, batch_rows, read_files, size_bytes};
use crate::lsm::{Run, comparable};
use crate::offload::compute;
use crate::paimon::Draft;

const SORTED_BYTES: usize = if cfg!(test) { 8 << 10 } else { 256 << 20 };
const SAMPLE_ROWS: usize = 4096;
/// Rows that equal a bound get a pile of their own, so there are up to twice as many piles and one.
const BOUNDS: usize = 12;

/// The order to put a table's rows in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clustering {
    /// How the columns combine.
    pub curve: Curve,
    /// Their names.
    pub columns: Vec<String>,
}

impl Clustering {
    pub(super) fn positions(&self, table: &Table) -> Result<Vec<usize>> {
        if !(1..=MOST_AXES).contains(&self.columns.len()) {
            return Err(Error::invalid(format!("order by 1 to {MOST_AXES} columns")));
        }
        let position = |name: &String| match table.schema.position(name)? {
            nested if table.schema.fields()[nested].data_type.is_nested() => {
                Err(Error::invalid(format!("{name} is nested, so rows cannot be ordered by it")))
            }
            position => Ok(position),
        };
        self.columns.iter().map(position).collect()
    }
}

/// Gives rows keys that compare as their places on the curve.
struct Placer {
    curve: Curve,
    columns: Vec<usize>,
    /// A sample of each column, sorted. A coordinate is a value's rank in it, so that skew and units do not matter.
    scales: Vec<Vec<Vec<u8>>>,
}

impl Placer {
    fn keys(&self, shape: &Shape, rows: &RecordBatch) -> Result<Rows> {
        let columns = shape.columns(rows, &self.columns);
        if self.curve == Curve::Order {
            return comparable(&columns);
        }
        let columns = columns.chunks(1).map(comparable).collect::<Result<Vec<_>>>()?;
        let mut point = vec![0; columns.len()];
        let places = (0..rows.num_rows()).map(|row| {
            for ((axis, column), scale) in point.iter_mut().zip(&columns).zip(&self.scales) {
                let value = column.row(row).data();
                let (below, through) = (
                    scale.partition_point(|it| &it[..] < value),
                    scale.partition_point(|it| &it[..] <= value),
                );
                *axis = (((below + through) << (u16::BITS - 1)) / (scale.len() + 1)) as u16;
            }
            if self.curve == Curve::Hilbert {
                curve::unwind(&mut point);
            }
            curve::interleave(&point).to_be_bytes()
        });
        comparable(&[Arc::new(FixedSizeBinaryArray::try_from_iter(places)?) as ArrayRef])
    }
}

pub(super) async fn sort(destination: &Destination<'_>, files: Run, clustering: &Clustering) -> Result<Run> {
    let columns = clustering.positions(&destination.draft.table)?;
    let (shape, sampled) = sample(destination, &files, &columns).await?;
    let scales = shape
        .columns(&sampled, &columns)
        .chunks(1)
        .map(|column| Ok(sorted(&comparable(column)?)))
        .collect::<Result<_>>()?;
    let placer = Arc::new(Placer { curve: clustering.curve, columns, scales });

    let mut output = Output { writer: destination.writer(), sequence: files[0].min_sequence };
    let mut piles = vec![(files, false)];
    while let Some((pile, is_uniform)) = piles.pop() {
        if is_uniform {
            let mut batches = destination.read(pile.clone());
            while let Some(rows) = batches.try_next().await? {
                output.push(&rows).await?;
            }
        } else if let Some(batches) = load(destination, &pile).await? {
            sort_in_memory(batches, &Shape::whole(&destination.draft.table), &placer, &mut output).await?;
        } else {
            piles.extend(deal(destination, &pile, &placer).await?.into_iter().rev());
        }
        destination.discard(&pile).await?;
    }
    output.writer.finish().await
}

struct Output<'a> {
    writer: FileWriter<'a>,
    sequence: i64,
}

impl Output<'_> {
    async fn push(&mut self, rows: &RecordBatch) -> Result<()> {
        self.writer.push(rows, self.sequence).await?;
        self.sequence += rows.num_rows() as i64;
        Ok(())
    }
}

/// Rows at even distances, with only these columns.
async fn sample(
    destination: &Destination<'_>,
    files: &Run,
    columns: &[usize],
) -> Result<(Arc<Shape>, RecordBatch)> {
    let Draft { folder, table, .. } = destination.draft;
    let shape = Shape::plain(table, columns);
    let stride = (files.iter().map(|file| file.row_count as usize).sum::<usize>() / SAMPLE_ROWS) | 1;
    let (mut batches, mut taken, mut seen) =
        (read_files(folder, table, &destination.bucket, files.clone(), &shape), Vec::new(), 0_usize);
    while let Some(rows) = batches.try_next().await? {
        let places = (seen.next_multiple_of(stride) - seen..rows.num_rows()).step_by(stride);
        taken.push(take_record_batch(&rows, &places.map(|row| row as u32).collect::<UInt32Array>())?);
        seen += rows.num_rows();
    }
    let schema = taken.first().ok_or_else(|| Error::internal("a data file has no rows"))?.schema();
    Ok((shape, concat_batches(&schema, &taken)?))
}

fn sorted(keys: &Rows) -> Vec<Vec<u8>> {
    let mut keys: Vec<_> = keys.iter().map(|key| key.data().to_vec()).collect();
    keys.sort_unstable();
    keys
}

/// All rows of some files, unless they are too many to sort at once.
async fn load(destination: &Destination<'_>, files: &Run) -> Result<Option<Vec<RecordBatch>>> {
    const BYTES_PER_KEY: usize = 40;
    let (mut batches, mut loaded, mut bytes) = (destination.read(files.clone()), Vec::new(), 0);
    while let Some(rows) = batches.try_next().await? {
        bytes += size_bytes(&rows) + BYTES_PER_KEY * rows.num_rows();
        if bytes > SORTED_BYTES {
            return Ok(None);
        }
        loaded.push(rows);
    }
    Ok(Some(loaded))
}

async fn sort_in_memory(
    batches: Vec<RecordBatch>,
    shape: &Arc<Shape>,
    placer: &Arc<Placer>,
    output: &mut Output<'_>,
) -> Result<()> {
    let batches = Arc::new(batches);
    let (unsorted, shape, placer) = (batches.clone(), shape.clone(), placer.clone());
    let order = compute(move || {
        let keys = unsorted.iter().map(|rows| placer.keys(&shape, rows)).collect::<Result<Vec<_>>>()?;
        let places = |(batch, keys): (usize, &Rows)| (0..keys.num_rows()).map(move |row| (batch, row));
        let mut order: Vec<_> = keys.iter().enumerate().flat_map(places).collect();
        order.sort_by_key(|&(batch, row)| keys[batch].row(row));
        Ok(order)
    });
    let order = order.await?;
    for places in order.chunks(batch_rows(order.len(), batches.iter().map(size_bytes).sum())) {
        let (batches, places) = (batches.clone(), places.to_vec());
        output
            .push(&compute(move || Ok(interleave_record_batch(&Vec::from_iter(&*batches), &places)?)).await?)
            .await?;
    }
    Ok(())
}

/// Divides files into piles of rising keys, and says of each whether all its keys are equal.
async fn deal(destination: &Destination<'_>, files: &Run, placer: &Arc<Placer>) -> Result<Vec<(Run, bool)>> {
    let (narrow, sampled) = sample(destination, files, &placer.columns).await?;
    let keys = sorted(&placer.keys(&narrow, &sampled)?);
    let bounds: Arc<[_]> =
        (1..=BOUNDS).map(|bound| keys[bound * keys.len() / (BOUNDS + 1)].clone()).collect();
    let (mut batches, mut writers) = (destination.read(files.clone()), BTreeMap::new());
    while let Some(rows) = batches.try_next().await? {
        let (shape, placer, bounds) =
            (Shape::whole(&destination.draft.table), placer.clone(), bounds.clone());
        let shares = compute(move || {
            let mut piles = BTreeMap::<_, Vec<u32>>::new();
            for (row, key) in (0..).zip(&placer.keys(&shape, &rows)?) {
                let below = bounds.partition_point(|bound| &bound[..] < key.data());
                piles
                    .entry((below, bounds.get(below).is_some_and(|bound| bound == key.data())))
                    .or_default()
                    .push(row);
            }
            let share = |(pile, places): (_, Vec<u32>)| {
                Ok((pile, take_record_batch(&rows, &UInt32Array::from(places))?))
            };
            piles.into_iter().map(share).collect::<Result<Vec<_>>>()
        });
        for (pile, rows) in shares.await? {
            writers
                .entry(pile)
                .or_insert_with(|| destination.writer().one_of(2 * BOUNDS + 1))
                .push(&rows, 0)
                .await?;
        }
    }
    let mut piles = Vec::new();
    for ((_, is_uniform), writer) in writers {
        piles.push((writer.finish().await?, is_uniform));
    }
    Ok(piles)
}
