//! Transposes elements of any width with one move each, of the next power of two, `N`.
//!
//! The excess is read from a neighbour, and the next row overwrites it.

use std::ptr::copy_nonoverlapping;

use super::{Prefetch, Strip};
use crate::passes::{Matrix, Pass};

/// For an element that has no such neighbours.
#[inline(always)]
unsafe fn exactly<const N: usize>(source: *const u8, target: *mut u8, width: usize) {
    let half = N.div_ceil(2);
    // SAFETY: the caller's element has from `half` to `N` bytes.
    unsafe {
        copy_nonoverlapping(source, target, half);
        copy_nonoverlapping(source.add(width - half), target.add(width - half), half);
    }
}

/// # Safety
/// As for `Kernels::transpose`, with `N` from the width to twice that.
#[inline(always)]
pub(super) unsafe fn transpose<const N: usize>(
    pass: &Pass,
    source: *const u8,
    target: *mut u8,
    prefetch: &Prefetch,
) {
    let Matrix { rows, columns, width, strides } = pass.block;
    let mut ahead = *prefetch;
    let (down, across) = ([strides[0], width as isize], [width as isize, strides[1]]);
    // The longer side is the inner loop. Either way, a row is written after the one above it.
    let [(lines, outer), (length, inner)] = if rows > columns {
        [(columns, across), (rows, down)]
    } else {
        [(rows, down), (columns, across)]
    };
    for &[read, written] in &pass.offsets {
        for line in 0..lines as isize {
            ahead.ask_for(length * width);
            let mut from = source.wrapping_offset(read + line * outer[0]);
            let mut to = target.wrapping_offset(written + line * outer[1]);
            // The last row and the last column lack a neighbour.
            let overshot = if line as usize + 1 < lines { length - 1 } else { 0 };
            // SAFETY: each pointer is to an element of the block, for which the caller vouches.
            unsafe {
                for _ in 0..overshot {
                    copy_nonoverlapping(from, to, N);
                    (from, to) = (from.offset(inner[0]), to.offset(inner[1]));
                }
                for _ in overshot..length {
                    exactly::<N>(from, to, width);
                    (from, to) = (from.wrapping_offset(inner[0]), to.wrapping_offset(inner[1]));
                }
            }
        }
    }
    ahead.finish();
}

/// Moves a few rows at a time, so that each line is read once however the rows fall in the cache.
///
/// # Safety
/// As for `Kernels::strip`, with `N` from the width to twice that.
#[inline(always)]
pub(super) unsafe fn strip<const N: usize>(strip: Strip, target: *mut u8, prefetch: &Prefetch) {
    let (mut ahead, (fours, rest)) = (*prefetch, strip.rows.as_chunks::<4>());
    // SAFETY: the rows are the strip's, and only the last has none after it.
    unsafe {
        let mut to = target;
        for (index, &rows) in fours.iter().enumerate() {
            if index + 1 == fours.len() && rest.is_empty() {
                across::<N, 4, true>(strip, rows, to, &mut ahead);
            } else {
                across::<N, 4, false>(strip, rows, to, &mut ahead);
            }
            to = to.wrapping_add(4 * strip.width);
        }
        for &row in rest {
            across::<N, 1, true>(strip, [row], to, &mut ahead);
            to = to.wrapping_add(strip.width);
        }
    }
    ahead.finish();
}

/// # Safety
/// As for `strip`. Unless `IS_BOTTOM`, a later call must write the row after these.
#[inline(always)]
unsafe fn across<const N: usize, const ROWS: usize, const IS_BOTTOM: bool>(
    Strip { source, columns, width, .. }: Strip,
    rows: [isize; ROWS],
    target: *mut u8,
    ahead: &mut Prefetch,
) {
    ahead.ask_for(ROWS * columns.len() * width);
    let Some((&last, others)) = columns.split_last() else { return };
    let mut from = source;
    // SAFETY: the excess is read from the next column and written to the next row. An element that
    // lacks either is moved exactly.
    unsafe {
        for &column in others {
            for (index, &row) in rows.iter().enumerate() {
                let to = target.wrapping_offset(column).add(index * width);
                if IS_BOTTOM && index + 1 == ROWS {
                    exactly::<N>(from.wrapping_offset(row), to, width);
                } else {
                    copy_nonoverlapping(from.wrapping_offset(row), to, N);
                }
            }
            from = from.wrapping_add(width);
        }
        for (index, &row) in rows.iter().enumerate() {
            exactly::<N>(
                from.wrapping_offset(row),
                target.wrapping_offset(last).add(index * width),
                width,
            );
        }
    }
}
