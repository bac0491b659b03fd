//! Asks for the next tile, a line at a time, while the kernels work on this one.

use super::{LINE, Runs};

#[derive(Clone, Copy)]
pub(crate) struct Prefetch<'a> {
    waiting: Runs<'a>,
    line: *const u8,
    end: *const u8,
}

impl<'a> Prefetch<'a> {
    /// The runs need not be readable: a prefetch never faults.
    pub fn new(mut waiting: Runs<'a>, enabled: bool) -> Self {
        if !enabled {
            waiting.offsets = &[];
        }
        Self { waiting, line: waiting.base, end: waiting.base }
    }

    #[inline(always)]
    pub fn lines(&mut self, count: usize) {
        for _ in 0..count {
            if self.line >= self.end {
                let Some((&offset, rest)) = self.waiting.offsets.split_first() else { return };
                let start = self.waiting.base.wrapping_offset(offset);
                self.waiting.offsets = rest;
                self.line = start.wrapping_sub(start.addr() % LINE);
                self.end = start.wrapping_add(self.waiting.bytes);
            }
            request(self.line);
            self.line = self.line.wrapping_add(LINE);
        }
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
