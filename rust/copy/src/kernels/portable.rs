//! Kernels in plain Rust: the twins of the SIMD ones, and what those use for odd sizes.

use std::ptr::copy_nonoverlapping;

use super::{Kernels, Prefetch, Runs};
use crate::transposes::Transpose;

pub(super) static KERNELS: Kernels =
    Kernels { gather, stream: gather, streams: false, transpose, fence: || () };

/// Evaluates `$body` with `$copy` bound to the quickest way to copy `$bytes` bytes, so that a loop
/// in the body makes that choice once.
macro_rules! with_copier {
    ($bytes:expr, |$copy:ident| $body:expr) => {
        with_copier!(@arms $bytes, $copy, $body;
            1 => whole::<1>, 2 => whole::<2>, 3 => both_ends::<2>, 4 => whole::<4>,
            5..8 => both_ends::<4>, 8 => whole::<8>, 9..16 => both_ends::<8>, 16 => whole::<16>,
            17..=32 => both_ends::<16>, 33..=64 => both_ends::<32>, 65..=2048 => by_lines,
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
pub(super) unsafe fn gather(runs: Runs, mut target: *mut u8, _: &mut Prefetch) {
    // SAFETY: the caller vouches for every run, and for a target as long as all of them.
    unsafe {
        with_copier!(runs.bytes, |copy| for source in runs.starts() {
            copy(source, target, runs.bytes);
            target = target.add(runs.bytes);
        })
    }
}

#[inline(always)]
pub(super) unsafe fn transpose(
    step: Transpose,
    source: *const u8,
    mut target: *mut u8,
    prefetch: &mut Prefetch,
) {
    let Transpose { count, rows, columns, width } = step;
    let row_bytes = columns * width;
    // SAFETY: the loops visit each element of the caller's matrices once, in the target's order.
    unsafe {
        with_copier!(width, |copy| for matrix in 0..count {
            for column in 0..columns {
                let top = source.add(matrix * rows * row_bytes + column * width);
                prefetch.lines(rows * width / 128);
                for row in 0..rows {
                    copy(top.add(row * row_bytes), target, width);
                    target = target.add(width);
                }
            }
        })
    }
}
