//! Picks which of a row of small files to join. Only neighbours are, so order is kept.

/// Of a stretch of small files, oldest first, how many of the newest are due to be joined.
///
/// No file may make up more than two thirds of the pick. A row's file therefore grows by half each
/// time that it is rewritten, which bounds the rewrites by the logarithm of the target size.
pub(crate) fn pick(sizes: &[u64], min_files: usize) -> Option<usize> {
    let (mut total, mut largest, mut picked) = (0, 0, None);
    for (count, &size) in (1..).zip(sizes.iter().rev()) {
        total += size;
        largest = largest.max(size);
        if count >= min_files && 3 * largest <= 2 * total {
            picked = Some(count);
        }
    }
    picked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_for_enough_files() {
        assert_eq!(pick(&[1, 1, 1, 1], 5), None);
        assert_eq!(pick(&[1, 1, 1, 1, 1], 5), Some(5));
    }

    #[test]
    fn leaves_a_file_that_dwarfs_the_rest() {
        assert_eq!(pick(&[100, 1, 1, 1, 1], 5), None);
        assert_eq!(pick(&[100, 1, 1, 1, 1, 1], 5), Some(5));
    }

    #[test]
    fn a_long_trickle_leaves_few_files_and_is_rewritten_few_times() {
        for min_files in [2, 5] {
            let (mut sizes, mut rewritten) = (Vec::new(), 0);
            for _ in 0..10_000 {
                sizes.push(1);
                if let Some(count) = pick(&sizes, min_files) {
                    let joined = sizes.drain(sizes.len() - count..).sum();
                    sizes.push(joined);
                    rewritten += joined;
                }
                assert!(sizes.len() <= 20, "{sizes:?}");
            }
            assert!(rewritten <= 15 * 10_000, "{rewritten}");
        }
    }
}
