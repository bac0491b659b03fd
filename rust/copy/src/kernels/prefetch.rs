//! Asks for what comes next while the kernels work on what has come.
//!
//! A core has few reads in flight, so it reads at the speed of memory only if it never stops asking.
//! The requests are thus spread evenly over all the work in between, the writing included.

use super::LINE;

/// Lines to ask for. A kernel asks for one with each line that it moves, and then for the rest.
#[derive(Clone, Copy)]
pub(crate) struct Prefetch<'a> {
    base: *const u8,
    lines: &'a [isize],
}

impl<'a> Prefetch<'a> {
    pub const NONE: Self = Self { base: std::ptr::null(), lines: &[] };

    /// The lines at these offsets from `base`. They need not be readable: a prefetch never faults.
    pub fn new(base: *const u8, lines: &'a [isize]) -> Self {
        Self { base, lines }
    }

    /// Splits off the lines for `part` of the `whole` work that is left.
    pub fn share(&mut self, part: usize, whole: usize) -> Self {
        let lines;
        (lines, self.lines) = self.lines.split_at((self.lines.len() * part).div_ceil(whole));
        Self { lines, ..*self }
    }

    /// Asks for the next `count`, if there are as many.
    #[inline(always)]
    pub(super) fn ask(&mut self, count: usize) {
        if let Some((lines, rest)) = self.lines.split_at_checked(count) {
            lines.iter().for_each(|&line| request(self.base.wrapping_offset(line)));
            self.lines = rest;
        }
    }

    /// Asks for about as many as hold `bytes`.
    #[inline(always)]
    pub(super) fn ask_for(&mut self, bytes: usize) {
        (0..bytes.div_ceil(2 * LINE)).for_each(|_| self.ask(2));
    }

    #[inline(always)]
    pub(super) fn finish(self) {
        self.lines.iter().for_each(|&line| request(self.base.wrapping_offset(line)));
    }
}

/// Lists an offset in each line of the stretches of `bytes` bytes at `starts`, going through `abreast`
/// stretches at a time. Without `with_first`, it leaves out the line that a stretch shares with the
/// bytes before it.
pub(crate) fn list_lines(
    starts: &[isize],
    bytes: usize,
    abreast: usize,
    with_first: bool,
    lines: &mut Vec<isize>,
) {
    let first = if with_first { 0 } else { LINE - 1 };
    let within = |bytes: usize| {
        let count = bytes.div_ceil(LINE) + usize::from(with_first);
        (0..count).map(move |step| (first + step * LINE).min(bytes - 1) as isize)
    };
    lines.clear();
    if abreast == 1 {
        for joined in starts.chunk_by(|&start, &next| next - start == bytes as isize) {
            lines.extend(within(joined.len() * bytes).map(|at| joined[0] + at));
        }
    } else {
        for group in starts.chunks(abreast) {
            within(bytes).for_each(|at| lines.extend(group.iter().map(|start| start + at)));
        }
    }
}

/// Asks for the lines that are written in part if one stretch stops at `end` and the next starts at `start`.
#[inline(always)]
pub(super) fn request_odd_ends(end: *const u8, start: *const u8) {
    if end != start {
        [end, start].into_iter().filter(|at| !at.addr().is_multiple_of(LINE)).for_each(request);
    }
}

#[inline(always)]
pub(super) fn request(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and accepts any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch reads nothing and accepts any address.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
    let _ = line;
}
