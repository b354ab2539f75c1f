//! Each merge engine as `docs/merging.md` describes it, on rows of integers, with no care for speed.

use std::collections::BTreeMap;

use lough_client::RowKind;

/// The ids of the columns that every table starts with. The first two are the key.
pub const P: u32 = 0;
pub const K: u32 = 1;
pub const A: u32 = 2;
pub const A_TIME: u32 = 3;
pub const B: u32 = 4;
pub const B_TIME: u32 = 5;

/// The values that are not null, by column id.
pub type Row = BTreeMap<u32, i64>;
pub type Key = (i64, i64);

pub fn key(row: &Row) -> Key {
    (row[&P], row[&K])
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Last,
    Newest,
    First,
    Partial,
    Groups { revives: bool },
    Sums,
}

impl Engine {
    pub const ALL: [Self; 7] = [
        Self::Last,
        Self::Newest,
        Self::First,
        Self::Partial,
        Self::Groups { revives: true },
        Self::Groups { revives: false },
        Self::Sums,
    ];

    pub fn options(self) -> String {
        match self {
            Self::Last => "'merge-engine' = 'deduplicate'".into(),
            Self::Newest => "'sequence.field' = 'a_time'".into(),
            Self::First => "'merge-engine' = 'first-row', 'ignore-delete' = 'true'".into(),
            Self::Partial => "'merge-engine' = 'partial-update', 'partial-update.remove-record-on-delete' = 'true'".into(),
            Self::Groups { revives } => format!(
                "'merge-engine' = 'partial-update', 'fields.a_time.sequence-group' = 'a', 'fields.b_time.sequence-group' = 'b',
                 'fields.b.aggregate-function' = 'sum', 'partial-update.remove-record-on-sequence-group' = 'a_time',
                 'partial-update.revive-removed-record' = '{revives}'"
            ),
            Self::Sums => "'merge-engine' = 'aggregation', 'fields.b.aggregate-function' = 'sum',
                 'fields.a.aggregate-function' = 'max', 'fields.a.ignore-retract' = 'true'"
                .into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    Visible,
    Pending,
    Removed,
}

#[derive(Clone)]
pub struct Reference {
    engine: Engine,
    keys: BTreeMap<Key, (Standing, Row)>,
}

impl Reference {
    pub fn new(engine: Engine) -> Self {
        Self { engine, keys: BTreeMap::new() }
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.keys.values().filter(|(standing, _)| *standing == Standing::Visible).map(|(_, row)| row)
    }

    pub fn drop_partition(&mut self, partition: i64) {
        self.keys.retain(|key, _| key.0 != partition);
    }

    pub fn overwrite(&mut self, kind: RowKind, row: &Row) {
        match self.keys.get(&key(row)).cloned() {
            _ if !kind.is_retraction() => _ = self.keys.insert(key(row), (Standing::Visible, row.clone())),
            Some((Standing::Visible, stored)) => self.delete(&stored),
            _ => {}
        }
    }

    /// A write that names only the key and `A`, on the engines that have no sequence.
    pub fn write_a(&mut self, written: &Row) {
        if self.engine != Engine::Last {
            return self.write(RowKind::Insert, written);
        }
        let (_, row) = self.keys.entry(key(written)).or_insert((Standing::Visible, written.clone()));
        copy(row, written, A);
    }

    pub fn write(&mut self, kind: RowKind, written: &Row) {
        let stored = self.keys.get(&key(written)).cloned();
        let standing = stored.as_ref().map(|(standing, _)| *standing);
        let mut row = stored.map_or_else(|| Row::from([(P, written[&P]), (K, written[&K])]), |(_, row)| row);
        let (adds, before) = (!kind.is_retraction(), row.clone());
        let is_current = |time| written.get(&time) >= before.get(&time);
        let mut next = if adds { Standing::Visible } else { standing.unwrap_or(Standing::Pending) };
        match self.engine {
            Engine::Newest if !is_current(A_TIME) => return,
            Engine::Last | Engine::Newest if !adds => return self.delete(written),
            Engine::First if !adds || standing.is_some() => return,
            Engine::Last | Engine::Newest | Engine::First => row = written.clone(),
            Engine::Partial if kind == RowKind::Delete => return self.delete(written),
            Engine::Partial if !adds => return,
            Engine::Partial => row.extend(written),
            Engine::Sums => {
                for (&column, &value) in written.iter().filter(|(column, _)| **column > K) {
                    match (column, adds) {
                        (B, _) => *row.entry(B).or_default() += if adds { value } else { -value },
                        (A, true) => _ = row.insert(A, value.max(before.get(&A).copied().unwrap_or(value))),
                        (A, false) => {}
                        (_, true) => _ = row.insert(column, value),
                        (_, false) => _ = row.remove(&column),
                    }
                }
            }
            Engine::Groups { revives } => {
                let (is_removed, by_owner) =
                    (standing == Some(Standing::Removed), written.contains_key(&A_TIME));
                if by_owner && is_current(A_TIME) && kind == RowKind::Delete {
                    return self.delete(written);
                } else if by_owner && !is_current(A_TIME) && is_removed {
                    return;
                } else if by_owner && is_current(A_TIME) {
                    copy(&mut row, written, A_TIME);
                    copy(&mut row, &if adds { written.clone() } else { Row::new() }, A);
                }
                if written.contains_key(&B_TIME) {
                    row.insert(
                        B_TIME,
                        written[&B_TIME].max(before.get(&B_TIME).copied().unwrap_or(i64::MIN)),
                    );
                    if let Some(value) =
                        written.get(&B).filter(|_| adds || !is_removed || before.contains_key(&B))
                    {
                        *row.entry(B).or_default() += if adds { *value } else { -value };
                    }
                }
                row.extend(written.iter().filter(|(column, _)| adds && **column > B_TIME));
                if is_removed && !by_owner && (!revives || row == before) {
                    next = Standing::Removed;
                }
            }
        }
        self.keys.insert(key(written), (next, row));
    }

    /// Forgets the values of a column that has been dropped.
    pub fn keep_columns(&mut self, ids: &[u32]) {
        self.keys.values_mut().for_each(|(_, row)| row.retain(|column, _| ids.contains(column)));
    }

    fn delete(&mut self, row: &Row) {
        self.keys.remove(&key(row));
        if matches!(self.engine, Engine::Newest | Engine::Groups { .. }) && row.contains_key(&A_TIME) {
            let tombstone = row.iter().filter(|(column, _)| [P, K, A_TIME].contains(column));
            self.keys.insert(
                key(row),
                (Standing::Removed, tombstone.map(|(column, value)| (*column, *value)).collect()),
            );
        }
    }
}

fn copy(row: &mut Row, from: &Row, column: u32) {
    row.remove(&column);
    row.extend(from.get(&column).map(|value| (column, *value)));
}
