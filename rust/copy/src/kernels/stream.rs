//! Writes whole cache lines past the cache, wherever the target starts and ends.

use std::ptr::copy_nonoverlapping;

use super::prefetch::request_odd_ends;
use super::{Columns, LINE, Line, Prefetch, Runs};

/// A line in registers.
pub(super) trait Bypass: Copy {
    const ZERO: Self;
    unsafe fn load(source: *const u8) -> Self;
    unsafe fn store(self, target: *mut u8);
    /// Stores past the cache. The target is aligned.
    unsafe fn stream(self, target: *mut u8);
    /// The bytes of `self` where `mask` is all ones, and those of `other` where it is zero.
    unsafe fn select(self, other: Self, mask: Self) -> Self;
}

/// The line that starts `n` bytes before the middle masks its first `n` bytes.
static MASKS: [Line; 2] = [Line([0xFF; LINE]), Line::ZERO];

/// The unfinished last line of what was streamed, held back in case a later write goes on from it.
///
/// Part of a line is slow either way: past the cache, or through it, which first reads the line.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
pub(crate) struct Carry {
    /// The target's line, as far as `end`.
    line: [u8; LINE],
    end: *mut u8,
}

impl Carry {
    pub const EMPTY: Self = Self { line: [0; LINE], end: std::ptr::null_mut() };

    /// # Safety
    /// The target that the held bytes were meant for must still be writable.
    pub unsafe fn flush(&mut self) {
        let held = self.end.addr() % LINE;
        if held > 0 {
            // SAFETY: `stream` was given the bytes before `end`, a line or more of them.
            unsafe { copy_nonoverlapping(self.line.as_ptr(), self.end.sub(held), held) };
        }
        self.end = std::ptr::null_mut();
    }

    /// Asks for the lines that going on at `target` would write in part.
    pub fn prepare_for(&self, target: *mut u8) {
        request_odd_ends(self.end, target);
    }

    /// Gives up the held line, and writes the bytes before the first whole line of another place.
    #[cold]
    #[inline(never)]
    unsafe fn restart(&mut self, source: *const u8, target: *mut u8) {
        // SAFETY: the caller gives a run of a line or more.
        unsafe {
            self.flush();
            copy_nonoverlapping(source, target, target.addr().wrapping_neg() % LINE);
        }
    }
}

/// The line that starts `shift` bytes after `edge`, which is the first or the last line of a run.
/// Only the bytes that it shares with `edge` mean anything.
#[inline(always)]
unsafe fn load_shifted<B: Bypass>(edge: *const u8, shift: isize, is_readable: bool) -> B {
    // SAFETY: the caller vouches for `edge`, and the shift is less than a line.
    unsafe {
        if is_readable {
            return B::load(edge.offset(shift));
        }
        let mut window = [Line::ZERO; 3];
        let middle = window.as_mut_ptr().add(1).cast::<u8>();
        B::load(edge).store(middle);
        B::load(middle.offset(shift))
    }
}

/// Streams runs one after another, going on from `carry` if that ends at `target`.
#[inline(always)]
unsafe fn column<B: Bypass, const IS_STAGED: bool>(
    runs: Runs,
    mut target: *mut u8,
    carry: &mut Carry,
    ahead: &mut Prefetch,
) {
    let (mut starts, bytes) = (runs.starts(), runs.bytes);
    let Some(mut source) = starts.next() else { return };
    // Runs that start from `lowest` to `highest` have a line to spare at both ends.
    let lowest = runs.readable.addr() + LINE;
    let highest = (runs.readable.addr() + runs.readable.len()).saturating_sub(bytes + LINE);
    let head = |target: *mut u8| target.addr().wrapping_neg() % LINE;
    // SAFETY: each run is a line or more, so it finishes the line that the one before it began.
    // Those lines, and the ones between them, are aligned and hold only bytes of runs.
    unsafe {
        macro_rules! finish_line {
            ($begun:expr) => {
                if head(target) > 0 {
                    let shift = head(target) as isize - LINE as isize;
                    let rest =
                        load_shifted::<B>(source, shift, IS_STAGED || source.addr() >= lowest);
                    let mask = B::load(MASKS.as_ptr().cast::<u8>().add(head(target)));
                    $begun.select(rest, mask).stream(target.offset(shift));
                }
            };
        }
        if carry.end == target {
            finish_line!(B::load(carry.line.as_ptr()));
        } else {
            carry.restart(source, target);
        }
        loop {
            let mut at = head(target);
            while at <= bytes - LINE {
                ahead.ask(1);
                B::load(source.add(at)).stream(target.add(at));
                at += LINE;
            }
            target = target.add(bytes);
            let (last, mut begun) = (source.add(bytes - LINE), B::ZERO);
            if at < bytes {
                ahead.ask(1);
                begun = load_shifted(
                    last,
                    (at + LINE - bytes) as isize,
                    IS_STAGED || source.addr() <= highest,
                );
            }
            let Some(next) = starts.next() else {
                begun.store(carry.line.as_mut_ptr());
                return carry.end = target;
            };
            source = next;
            finish_line!(begun);
        }
    }
}

/// # Safety
/// As for `Kernels::stream` or `Kernels::stream_staged`, on a CPU that has `B`'s instructions.
#[inline(always)]
pub(super) unsafe fn stream<B: Bypass, const IS_STAGED: bool>(
    runs: &Runs,
    columns: Columns,
    prefetch: &Prefetch,
) {
    let (mut runs, mut ahead) = (*runs, *prefetch);
    if IS_STAGED {
        (runs.base, runs.offsets) = (runs.base.wrapping_offset(runs.offsets[0]), &[0]);
    }
    let Columns { target, offsets, pitch, carries, first_carry } = columns;
    assert!(first_carry < carries.len());
    let all = carries.as_mut_ptr_range();
    let mut carry = all.start.wrapping_add(first_carry);
    for &offset in offsets {
        // SAFETY: the caller vouches for this column's runs, and for its place in the target. The
        // carry is one of `carries`.
        unsafe {
            column::<B, IS_STAGED>(runs, target.wrapping_offset(offset), &mut *carry, &mut ahead);
            carry = if carry.add(1) == all.end { all.start } else { carry.add(1) };
        }
        runs.base = runs.base.wrapping_add(pitch);
    }
    ahead.finish();
}
