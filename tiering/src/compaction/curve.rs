//! Orders of points that keep neighbours together.

/// How rows are ordered by several columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    /// By the first column, then the second, and so on.
    Order,
    /// By their bits in turn.
    ZOrder,
    /// Along a Hilbert curve, which has none of the jumps of z-order.
    Hilbert,
}

/// As many coordinates as fit a place on a curve.
pub(super) const MOST_AXES: usize = (u128::BITS / u16::BITS) as usize;

/// A point's place in z-order.
pub(super) fn interleave(point: &[u16]) -> u128 {
    let bits = (0..u16::BITS).rev().flat_map(|bit| point.iter().map(move |axis| u128::from(axis >> bit & 1)));
    bits.fold(0, |place, bit| place << 1 | bit)
}

/// Changes a point so that [`interleave`] gives its place on the Hilbert curve, by Skilling's method:
/// each level's reflections and turns are undone, and the result is Gray-decoded.
pub(super) fn unwind(point: &mut [u16]) {
    let levels = || (1..u16::BITS).rev().map(|bit| (1_u16 << bit, (1_u16 << bit) - 1));
    for (bit, lower) in levels() {
        for axis in 0..point.len() {
            if point[axis] & bit != 0 {
                point[0] ^= lower;
            } else {
                let differing = (point[0] ^ point[axis]) & lower;
                point[0] ^= differing;
                point[axis] ^= differing;
            }
        }
    }
    (1..point.len()).for_each(|axis| point[axis] ^= point[axis - 1]);
    let last = point.last().copied().unwrap_or(0);
    let flipped = levels().filter(|(bit, _)| last & bit != 0).fold(0, |flipped, (_, lower)| flipped ^ lower);
    point.iter_mut().for_each(|axis| *axis ^= flipped);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_of_the_hilbert_curve_goes_to_a_neighbour() {
        for axes in [2, 3] {
            let point = |number: u16| Vec::from_iter((0..axes).map(|axis| number >> (3 * axis) & 7));
            let mut points = Vec::from_iter((0..1 << (3 * axes)).map(point));
            points.sort_by_key(|point| {
                let mut point = point.clone();
                unwind(&mut point);
                interleave(&point)
            });
            let distance =
                |pair: &[Vec<u16>]| pair[0].iter().zip(&pair[1]).map(|(a, b)| a.abs_diff(*b)).sum::<u16>();
            assert!(points.windows(2).all(|pair| distance(pair) == 1));
        }
    }
}
