//! Kernels in plain Rust: the twins of the SIMD ones, and what those use for odd sizes.

use std::ptr::copy_nonoverlapping;

use super::stream::{self, Bypass};
use super::{Ahead, Carry, Kernels, LINE, Prefetch, Runs, Steps, Strip};
use crate::passes::{Matrix, Pass};

pub(super) static KERNELS: Kernels = Kernels {
    strided,
    gather,
    stream: gather,
    streams: false,
    transpose,
    strip,
    stream_strip: strip,
    stream_columns: stream::stream_columns::<ThroughCache>,
    fence: || (),
};

/// Plain Rust has no way past the cache.
struct ThroughCache;

impl Bypass for ThroughCache {
    #[inline(always)]
    unsafe fn line(source: *const u8, target: *mut u8) {
        // SAFETY: the caller gives a line on each side.
        unsafe { copy_nonoverlapping(source, target, LINE) }
    }
}

/// Evaluates `$body` with `$copy` bound to the quickest way to copy `$bytes` bytes, so that a loop
/// in the body makes that choice once.
macro_rules! with_copier {
    ($bytes:expr, |$copy:ident| $body:expr) => {
        with_copier!(@arms $bytes, $copy, $body;
            1 => whole::<1>, 2 => whole::<2>, 3 => both_ends::<2>, 4 => whole::<4>,
            5..8 => both_ends::<4>, 8 => whole::<8>, 9..16 => both_ends::<8>, 16 => whole::<16>,
            17..=32 => both_ends::<16>, 33..=64 => both_ends::<32>, 65..=128 => both_ends::<64>,
            129..=256 => both_ends::<128>, 257..=2048 => by_lines,
            _ => copy_nonoverlapping::<u8>)
    };
    (@arms $bytes:expr, $copy:ident, $body:expr; $($sizes:pat => $copier:expr),*) => {
        match $bytes {
            $($sizes => {
                let $copy = $copier;
                $body
            })*
        }
    };
}

#[inline(always)]
unsafe fn whole<const N: usize>(source: *const u8, target: *mut u8, _: usize) {
    // SAFETY: the caller's run is N bytes long.
    unsafe { copy_nonoverlapping(source, target, N) }
}

/// Two moves that overlap cover any length from `N` to `2 * N`.
#[inline(always)]
unsafe fn both_ends<const N: usize>(source: *const u8, target: *mut u8, bytes: usize) {
    // SAFETY: the caller's run is at least N bytes long.
    unsafe {
        copy_nonoverlapping(source, target, N);
        copy_nonoverlapping(source.add(bytes - N), target.add(bytes - N), N);
    }
}

#[inline(always)]
unsafe fn by_lines(source: *const u8, target: *mut u8, bytes: usize) {
    let last = bytes - 64;
    let mut at = 0;
    // SAFETY: the caller's run is at least 64 bytes long, and no move starts past `last`.
    unsafe {
        while at < last {
            // The bound keeps the compiler from turning this loop into a call to memcpy.
            copy_nonoverlapping(source.add(at), target.add(at), 64);
            at = last.min(at + 64);
        }
        copy_nonoverlapping(source.add(last), target.add(last), 64);
    }
}

/// # Safety
/// As for [`copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy_run(source: *const u8, target: *mut u8, bytes: usize) {
    // SAFETY: each copier moves exactly `bytes` bytes.
    unsafe { with_copier!(bytes, |copy| copy(source, target, bytes)) }
}

#[inline(always)]
pub(super) unsafe fn strided(source: *const u8, target: *mut u8, bytes: usize, steps: &Steps) {
    let [(inner_count, inner), (middle_count, middle), (outer_count, outer)] = *steps;
    // SAFETY: the caller vouches for every run.
    unsafe {
        with_copier!(bytes, |copy| for i in 0..outer_count as isize {
            for j in 0..middle_count as isize {
                let mut from = source.offset(i * outer[0] + j * middle[0]);
                let mut to = target.offset(i * outer[1] + j * middle[1]);
                for _ in 0..inner_count {
                    copy(from, to, bytes);
                    (from, to) = (from.wrapping_offset(inner[0]), to.wrapping_offset(inner[1]));
                }
            }
        })
    }
}

#[inline(always)]
pub(super) unsafe fn gather(
    runs: Runs,
    mut target: *mut u8,
    _: &mut Carry,
    prefetch: &mut Prefetch,
) {
    let mut ahead = *prefetch;
    // SAFETY: the caller vouches for every run, and for a target as long as all of them.
    unsafe {
        with_copier!(runs.bytes, |copy| for source in runs.starts() {
            ahead.lines(runs.bytes.div_ceil(LINE));
            copy(source, target, runs.bytes);
            target = target.add(runs.bytes);
        })
    }
    *prefetch = ahead;
}

#[inline(always)]
pub(super) unsafe fn transpose(
    pass: &Pass,
    source: *const u8,
    target: *mut u8,
    prefetch: &mut Prefetch,
) {
    let Matrix { rows, columns, width, strides } = pass.block;
    let mut ahead = *prefetch;
    let goes_down = rows > columns.min(4) && strides[0] >= width as isize;
    // SAFETY: the loops visit each element of the pass's blocks, for which the caller vouches.
    unsafe {
        match width {
            3 if goes_down => return down_columns::<4>(pass, source, target, prefetch),
            5..=7 if goes_down => return down_columns::<8>(pass, source, target, prefetch),
            9..=15 if goes_down => return down_columns::<16>(pass, source, target, prefetch),
            _ => {}
        }
        with_copier!(width, |copy| for &[read, written] in &pass.offsets {
            for row in 0..rows {
                let mut from = source.offset(read + row as isize * strides[0]);
                let mut to = target.offset(written).add(row * width);
                ahead.lines((columns * width).div_ceil(LINE));
                for _ in 0..columns {
                    copy(from, to, width);
                    (from, to) = (from.add(width), to.wrapping_offset(strides[1]));
                }
            }
        })
    }
    *prefetch = ahead;
}

/// Moves elements of an odd width as `N` bytes each. The next element overwrites the excess.
///
/// # Safety
/// As for `transpose`, with `N` at most twice the width, and rows at least that width apart.
#[inline(always)]
unsafe fn down_columns<const N: usize>(
    pass: &Pass,
    source: *const u8,
    target: *mut u8,
    prefetch: &mut Prefetch,
) {
    let Matrix { rows, columns, width, strides } = pass.block;
    let mut ahead = *prefetch;
    for &[read, written] in &pass.offsets {
        for column in 0..columns {
            ahead.lines((rows * width).div_ceil(LINE));
            // SAFETY: the excess ends before the next row's element does, on both sides. The last
            // row has none.
            unsafe {
                let mut from = source.offset(read).add(column * width);
                let mut to = target.offset(written + column as isize * strides[1]);
                for _ in 1..rows {
                    whole::<N>(from, to, N);
                    (from, to) = (from.offset(strides[0]), to.add(width));
                }
                copy_run(from, to, width);
            }
        }
    }
    *prefetch = ahead;
}

#[inline(always)]
pub(super) unsafe fn strip(strip: Strip, target: *mut u8, _: Option<Ahead>) {
    let Strip { source, rows, columns, width } = strip;
    // SAFETY: the loops visit each element of the strip, and its place in the target.
    unsafe {
        with_copier!(width, |copy| for (column, &offset) in columns.iter().enumerate() {
            let (from, mut to) =
                (source.wrapping_add(column * width), target.wrapping_offset(offset));
            for &row in rows {
                copy(from.wrapping_offset(row), to, width);
                to = to.add(width);
            }
        })
    }
}
