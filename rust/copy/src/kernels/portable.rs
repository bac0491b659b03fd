//! Kernels in plain Rust: the twins of the SIMD ones, and what those use for odd sizes.

use std::ptr::copy_nonoverlapping;

use super::{Columns, Kernels, LINE, Prefetch, Runs, Steps, Strip, overshoot};
use crate::passes::{Matrix, Pass};
use crate::tuning::PAGE;

pub(super) static KERNELS: Kernels = Kernels {
    strided,
    gather,
    stream: gather,
    stream_staged: gather,
    streams: false,
    transpose,
    strip,
    stream_strip: strip,
    interleave,
    fence: || (),
};

/// Evaluates `$body` with `$copy` bound to the quickest way to copy `$bytes` bytes, so that a loop
/// in the body makes that choice once.
macro_rules! with_copier {
    ($bytes:expr, |$copy:ident| $body:expr) => {
        with_copier!(@arms $bytes, $copy, $body;
            1 => whole::<1>, 2 => whole::<2>, 3 => both_ends::<2>, 4 => whole::<4>,
            5..8 => both_ends::<4>, 8 => whole::<8>, 9..16 => both_ends::<8>, 16 => whole::<16>,
            17..=32 => both_ends::<16>, 33..=64 => both_ends::<32>, 65..=128 => both_ends::<64>,
            129..=256 => both_ends::<128>, 257..=2048 => by_lines,
            _ => long)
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

/// On AMD's CPUs, `memcpy` crawls if the target lies just past the source within a page.
#[inline(always)]
unsafe fn long(source: *const u8, target: *mut u8, bytes: usize) {
    let is_near = (1..LINE).contains(&(target.addr().wrapping_sub(source.addr()) % PAGE));
    // SAFETY: the caller's run is longer than a line.
    unsafe { (if is_near { by_lines } else { copy_nonoverlapping })(source, target, bytes) }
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
pub(super) unsafe fn gather(runs: &Runs, columns: Columns, prefetch: &Prefetch) {
    let mut runs = *runs;
    // SAFETY: the caller vouches for every run, and for columns as long as all of their runs.
    unsafe {
        with_copier!(runs.bytes, |copy| for &offset in columns.offsets {
            let mut target = columns.target.wrapping_offset(offset);
            for source in runs.starts() {
                copy(source, target, runs.bytes);
                target = target.add(runs.bytes);
            }
            runs.base = runs.base.wrapping_add(columns.pitch);
        })
    }
    prefetch.finish();
}

#[inline(always)]
pub(super) unsafe fn transpose(
    pass: &Pass,
    source: *const u8,
    target: *mut u8,
    prefetch: &Prefetch,
) {
    let Matrix { rows, columns, width, strides } = pass.block;
    let mut ahead = *prefetch;
    // SAFETY: the loops visit each element of the pass's blocks, for which the caller vouches.
    unsafe {
        match width {
            3 => return overshoot::transpose::<4>(pass, source, target, prefetch),
            5..=7 => return overshoot::transpose::<8>(pass, source, target, prefetch),
            9..=15 => return overshoot::transpose::<16>(pass, source, target, prefetch),
            _ => {}
        }
        with_copier!(width, |copy| for &[read, written] in &pass.offsets {
            for row in 0..rows {
                let mut from = source.offset(read + row as isize * strides[0]);
                let mut to = target.offset(written).add(row * width);
                ahead.ask_for(columns * width);
                for _ in 0..columns {
                    copy(from, to, width);
                    (from, to) = (from.add(width), to.wrapping_offset(strides[1]));
                }
            }
        })
    }
    ahead.finish();
}

pub(super) unsafe fn interleave(rows: &Runs, width: usize, target: *mut u8, ahead: Prefetch) {
    let columns = (0..rows.bytes).step_by(width);
    let elements = columns.flat_map(|at| rows.starts().map(move |row| row.wrapping_add(at)));
    for (index, element) in elements.enumerate() {
        // SAFETY: the caller vouches for the rows, and for a target as long as all of them.
        unsafe { copy_nonoverlapping(element, target.add(index * width), width) };
    }
    ahead.finish();
}

#[inline(always)]
pub(super) unsafe fn strip(strip: Strip, target: *mut u8, prefetch: &Prefetch) {
    // SAFETY: each arm moves at least the width, and at most twice that.
    unsafe {
        match strip.width {
            1 => overshoot::strip::<1>(strip, target, prefetch),
            2 => overshoot::strip::<2>(strip, target, prefetch),
            3..=4 => overshoot::strip::<4>(strip, target, prefetch),
            5..=8 => overshoot::strip::<8>(strip, target, prefetch),
            9..=16 => overshoot::strip::<16>(strip, target, prefetch),
            17..=32 => overshoot::strip::<32>(strip, target, prefetch),
            33..=64 => overshoot::strip::<64>(strip, target, prefetch),
            width => unreachable!("elements of {width} bytes are longer than a line"),
        }
    }
}
