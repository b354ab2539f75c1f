//! Picks which runs of a keyed table's bucket to merge: universal compaction, by Paimon's rules.

/// How much the newer runs may hold, as a multiple of the oldest, before all are merged.
const MAX_SIZE_AMPLIFICATION: u64 = 2;
/// A run joins the newer ones if it is at most this much larger than they are together.
const SIZE_RATIO_PERCENT: u64 = 1;

/// One file of level 0, or all the files of a higher level.
#[derive(Clone, Copy, Debug)]
pub(super) struct LevelRun {
    pub level: i32,
    pub size_bytes: u64,
}

/// The newest `run_count` runs become one run at `level`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Pick {
    pub run_count: usize,
    pub level: i32,
}

/// The merge that is due among runs given newest first. Levels go from 0 to `trigger`.
pub(super) fn pick(runs: &[LevelRun], trigger: u32) -> Option<Pick> {
    let surplus = runs.len().checked_sub(trigger as usize)?;
    let (oldest, newer) = runs.split_last()?;
    if size_bytes(newer) > oldest.size_bytes.saturating_mul(MAX_SIZE_AMPLIFICATION) {
        return Some(everything(runs, trigger));
    }
    let wanted = match extend(runs, 1) {
        1 if surplus == 0 => return None,
        1 => surplus + 1,
        similar => similar,
    };
    Some(newest(runs, wanted, trigger))
}

/// The merge that is due, or else the least one that empties level 0.
pub(super) fn pick_level_zero(runs: &[LevelRun], trigger: u32) -> Option<Pick> {
    pick(runs, trigger).or_else(|| (runs.first()?.level == 0).then(|| newest(runs, 1, trigger)))
}

/// A merge of at least the newest `wanted` runs.
fn newest(runs: &[LevelRun], wanted: usize, trigger: u32) -> Pick {
    // The result sits just above the next older run. It may not be at level 0, where each file
    // counts as a run, so runs in the way are taken too.
    let run_count = extend(runs, wanted.max(runs.partition_point(|run| run.level <= 1)));
    match runs.get(run_count) {
        Some(older) => Pick { run_count, level: older.level - 1 },
        None => everything(runs, trigger),
    }
}

/// The merge that leaves one run at the highest level, unless that is what there is.
pub(super) fn pick_all(runs: &[LevelRun], trigger: u32) -> Option<Pick> {
    runs.iter().any(|run| run.level != trigger as i32).then(|| everything(runs, trigger))
}

pub(super) fn everything(runs: &[LevelRun], trigger: u32) -> Pick {
    Pick { run_count: runs.len(), level: trigger as i32 }
}

/// Adds older runs to the newest `count` for as long as they are of similar size.
fn extend(runs: &[LevelRun], mut count: usize) -> usize {
    let mut bytes = size_bytes(&runs[..count]);
    while let Some(next) = runs.get(count)
        && next.size_bytes <= bytes.saturating_add(bytes / 100 * SIZE_RATIO_PERCENT)
    {
        bytes = bytes.saturating_add(next.size_bytes);
        count += 1;
    }
    count
}

fn size_bytes(runs: &[LevelRun]) -> u64 {
    runs.iter().fold(0, |bytes, run| bytes.saturating_add(run.size_bytes))
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn picked(runs: &[(i32, u64)]) -> Option<(usize, i32)> {
        let runs: Vec<_> = runs.iter().map(|&(level, size_bytes)| LevelRun { level, size_bytes }).collect();
        pick(&runs, 4).map(|pick| (pick.run_count, pick.level))
    }

    #[test]
    fn waits_for_the_trigger() {
        assert_eq!(picked(&[(0, 9), (0, 9), (0, 1)]), None);
    }

    #[test]
    fn merges_everything_when_newer_runs_outweigh_the_oldest() {
        assert_eq!(picked(&[(0, 1), (2, 50), (3, 200), (4, 100)]), Some((4, 4)));
    }

    #[test]
    fn merges_runs_of_similar_size_to_just_above_the_next() {
        assert_eq!(picked(&[(0, 10), (0, 10), (3, 100), (4, 1000)]), Some((2, 2)));
    }

    #[test]
    fn leaves_runs_of_rising_size_until_there_are_too_many() {
        assert_eq!(picked(&[(0, 1), (2, 10), (3, 100), (4, 1000)]), None);
        assert_eq!(picked(&[(0, 1), (0, 3), (2, 10), (3, 100), (4, 1000)]), Some((2, 1)));
    }

    #[test]
    fn never_writes_to_level_zero() {
        assert_eq!(picked(&[(0, 1), (0, 1), (0, 50), (1, 200), (4, 1000)]), Some((4, 3)));
    }

    #[test]
    fn keeps_levels_in_order_and_bounds_runs_and_rewrites() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut runs, mut added, mut rewritten) = (Vec::new(), 0, 0);
        for _ in 0..2000 {
            runs.insert(0, LevelRun { level: 0, size_bytes: random.random_range(500..1500) });
            added += runs[0].size_bytes;
            while let Some(Pick { run_count, level }) = pick(&runs, 5) {
                let size_bytes = size_bytes(&runs[..run_count]);
                runs.splice(..run_count, [LevelRun { level, size_bytes }]);
                rewritten += size_bytes;
                assert!(level > 0 && runs.is_sorted_by(|newer, older| newer.level < older.level));
            }
            assert!(runs.len() <= 5);
        }
        assert!(rewritten < 30 * added, "{rewritten} bytes were rewritten for {added}");
    }
}
