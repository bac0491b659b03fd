//! One plan for all shards, if they are stacked on both sides.
//!
//! On each side, an element's number in the whole array is a row of digits: its indices along the
//! mesh's axes and within its shard. If both rows can be split into the same digits, those are the
//! axes of a transposition.

use xlaops_copy::{Axis, Plan};

use super::grid::Grid;
use crate::shuffle::{Sizes, dense_strides};

/// A size, and a stride in bytes.
type Digit = (usize, isize);

/// None if a dimension's cuts do not nest, as thirds and fifths do not. No size may be zero.
pub(super) fn plan(source: &Grid, strides: &[isize], target: &Grid, width: usize) -> Option<Plan> {
    let dense = dense_strides(&[&[target.positions()], &target.shape[..]].concat(), width);
    let (mut read, mut written) = (digits(source, strides), digits(target, &dense));
    let mut axes = Sizes::new();
    while let Some((from, to)) = read.pop().zip(written.pop()) {
        let size = from.0.min(to.0);
        for ((whole, stride), rest) in [(from, &mut read), (to, &mut written)] {
            if !whole.is_multiple_of(size) {
                return None;
            }
            rest.extend((whole > size).then(|| (whole / size, stride * size as isize)));
        }
        axes.push(Axis { size, source_stride: from.1, target_stride: to.1 });
    }
    axes.extend(target.repeats.iter().map(|axis| Axis {
        size: axis.size,
        source_stride: 0,
        target_stride: dense[0] * axis.step as isize,
    }));
    Some(Plan::strided(width, axes))
}

/// Outermost first, and as few as the `strides` of the stacked shards allow.
fn digits(grid: &Grid, strides: &[isize]) -> Vec<Digit> {
    let mut digits: Vec<Digit> = Vec::new();
    for ((axes, &length), &stride) in grid.cuts.iter().zip(&grid.shape).zip(&strides[1..]) {
        let shards = axes.iter().rev().map(|axis| (axis.size, strides[0] * axis.step as isize));
        for (size, stride) in shards.chain([(length, stride)]).filter(|&(size, _)| size > 1) {
            match digits.last_mut() {
                Some(outer) if stride.checked_mul(size as isize) == Some(outer.1) => {
                    *outer = (outer.0 * size, stride);
                }
                _ => digits.push((size, stride)),
            }
        }
    }
    digits
}
