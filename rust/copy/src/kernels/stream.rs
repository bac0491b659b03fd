//! Writes whole cache lines past the cache, wherever the target starts and ends.

use super::{LINE, Prefetch, Runs, VECTOR, copy_run};

/// Stores that bypass the cache. Sources may be anywhere; targets are aligned to the store's size.
pub(super) trait Bypass {
    unsafe fn line(source: *const u8, target: *mut u8);
    unsafe fn vector(source: *const u8, target: *mut u8);
}

/// # Safety
/// As for `Kernels::stream`, on a CPU that has `B`'s instructions.
#[inline(always)]
pub(super) unsafe fn stream<B: Bypass>(runs: Runs, mut target: *mut u8, prefetch: &mut Prefetch) {
    let mut ahead = *prefetch;
    let joinable = (runs.bytes | target.addr()).is_multiple_of(VECTOR) && runs.offsets.len() > 1;
    // A line that is only partly ours goes through the cache: half a line past it is very slow.
    let first_line = target.addr().next_multiple_of(LINE);
    let lines_end = (target.addr() + runs.offsets.len() * runs.bytes) / LINE * LINE;
    for source in runs.starts() {
        let inside = first_line <= target.addr() && target.addr() + runs.bytes <= lines_end;
        // SAFETY: each branch moves exactly this run, and `joinable` gives the alignment.
        unsafe {
            if joinable && inside {
                inner_run::<B>(source, target, runs.bytes, &mut ahead);
            } else if joinable {
                edge_run::<B>(source, target, runs.bytes, first_line..lines_end, &mut ahead);
            } else {
                lone_run::<B>(source, target, runs.bytes, &mut ahead);
            }
            target = target.add(runs.bytes);
        }
    }
    *prefetch = ahead;
}

/// A run of whole vectors whose neighbours complete its first and last lines.
#[inline(always)]
unsafe fn inner_run<B: Bypass>(
    source: *const u8,
    target: *mut u8,
    bytes: usize,
    ahead: &mut Prefetch,
) {
    let mut at = 0;
    while at < bytes {
        // SAFETY: `at` is a multiple of VECTOR below `bytes`, and a line is taken only if it fits.
        unsafe {
            let starts_line = (target.addr() + at).is_multiple_of(LINE);
            if starts_line {
                ahead.lines(1);
            }
            if starts_line && at + LINE <= bytes {
                B::line(source.add(at), target.add(at));
                at += LINE;
            } else {
                B::vector(source.add(at), target.add(at));
                at += VECTOR;
            }
        }
    }
}

/// A run of whole vectors that sticks out of the addresses `lines`.
#[inline(always)]
unsafe fn edge_run<B: Bypass>(
    source: *const u8,
    target: *mut u8,
    bytes: usize,
    lines: std::ops::Range<usize>,
    ahead: &mut Prefetch,
) {
    let head = lines.start.saturating_sub(target.addr()).min(bytes);
    let tail = lines.end.saturating_sub(target.addr()).clamp(head, bytes);
    // SAFETY: `head <= tail <= bytes`, and both are multiples of VECTOR.
    unsafe {
        copy_run(source, target, head);
        inner_run::<B>(source.add(head), target.add(head), tail - head, ahead);
        copy_run(source.add(tail), target.add(tail), bytes - tail);
    }
}

/// A run of any length and alignment.
#[inline(always)]
unsafe fn lone_run<B: Bypass>(
    source: *const u8,
    target: *mut u8,
    bytes: usize,
    ahead: &mut Prefetch,
) {
    let head = (target.addr().wrapping_neg() % LINE).min(bytes);
    let tail = bytes - (bytes - head) % LINE;
    // SAFETY: `head <= tail <= bytes`, and the whole lines between them are aligned.
    unsafe {
        copy_run(source, target, head);
        for at in (head..tail).step_by(LINE) {
            ahead.lines(1);
            B::line(source.add(at), target.add(at));
        }
        copy_run(source.add(tail), target.add(tail), bytes - tail);
    }
}
