//! Writes whole cache lines past the cache, wherever the target starts and ends.

use super::{Columns, LINE, Prefetch, Runs, copy_run};

pub(super) trait Bypass {
    /// Copies a line past the cache. The source may be anywhere; the target is aligned.
    unsafe fn line(source: *const u8, target: *mut u8);
}

/// The unfinished last line of what was streamed, held back in case the next write goes on from it.
///
/// Part of a line is slow either way: past the cache, or through it, which first reads the line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct Carry {
    /// The held bytes end in the middle, and those that finish the line are put after them.
    window: [u8; 2 * LINE],
    end: *mut u8,
    held: usize,
}

impl Carry {
    pub const EMPTY: Self = Self { window: [0; 2 * LINE], end: std::ptr::null_mut(), held: 0 };

    /// # Safety
    /// The target that the held bytes were meant for must still be writable.
    #[inline(always)]
    pub unsafe fn flush(&mut self) {
        if self.held > 0 {
            // SAFETY: `held` is less than a line, and `append` was given the bytes before `end`.
            unsafe {
                copy_run(
                    self.window[LINE - self.held..].as_ptr(),
                    self.end.sub(self.held),
                    self.held,
                )
            };
            self.held = 0;
        }
    }

    /// Streams `bytes` bytes, which must be a line or more.
    #[inline(always)]
    unsafe fn append<B: Bypass>(
        &mut self,
        source: *const u8,
        target: *mut u8,
        bytes: usize,
        ahead: &mut Prefetch,
    ) {
        let head = target.addr().wrapping_neg() % LINE;
        let held = (bytes - head) % LINE;
        let window = self.window.as_mut_ptr();
        // SAFETY: the first and last LINE bytes are the run's. Held bytes that end at `target`
        // start on a line, and the lines between the head and the tail are aligned.
        unsafe {
            if self.held > 0 && self.end == target {
                window.add(LINE).copy_from_nonoverlapping(source, LINE);
                B::line(window.add(LINE - self.held), target.sub(self.held));
            } else {
                self.flush();
                copy_run(source, target, head);
            }
            ahead.lines(1);
            for at in (head..bytes - held).step_by(LINE) {
                ahead.lines(1);
                B::line(source.add(at), target.add(at));
            }
            self.window.as_mut_ptr().copy_from_nonoverlapping(source.add(bytes - LINE), LINE);
            (self.end, self.held) = (target.add(bytes), held);
        }
    }
}

/// # Safety
/// As for `Kernels::stream`, on a CPU that has `B`'s instructions.
#[inline(always)]
pub(super) unsafe fn stream<B: Bypass>(
    runs: Runs,
    mut target: *mut u8,
    carry: &mut Carry,
    prefetch: &mut Prefetch,
) {
    let mut ahead = *prefetch;
    for source in runs.starts() {
        // SAFETY: each branch moves exactly this run.
        unsafe {
            if runs.bytes < LINE {
                copy_run(source, target, runs.bytes);
            } else {
                carry.append::<B>(source, target, runs.bytes, &mut ahead);
            }
            target = target.add(runs.bytes);
        }
    }
    *prefetch = ahead;
}

/// # Safety
/// As for `Kernels::stream_columns`, on a CPU that has `B`'s instructions.
#[inline(always)]
pub(super) unsafe fn stream_columns<B: Bypass>(
    staged: Runs,
    Columns { target, offsets, is_top, is_bottom }: Columns,
    carry: &mut Carry,
    prefetch: &mut Prefetch,
) {
    let mut ahead = *prefetch;
    for (from, &offset) in staged.starts().zip(offsets) {
        let to = target.wrapping_offset(offset);
        let next_line = |at: usize| at + (to.addr() + at).wrapping_neg() % LINE;
        let start = if is_top { 0 } else { next_line(0) };
        let end = if is_bottom { staged.bytes } else { next_line(staged.bytes) };
        // SAFETY: the caller vouches for these bytes, which are whole lines or more than one.
        unsafe {
            if ((to.addr() + start) | (end - start)).is_multiple_of(LINE) {
                let mut at = start;
                while at < end {
                    ahead.lines(1);
                    B::line(from.add(at), to.add(at));
                    at += LINE;
                }
            } else {
                carry.append::<B>(from.add(start), to.add(start), end - start, &mut ahead);
            }
        }
    }
    *prefetch = ahead;
}
