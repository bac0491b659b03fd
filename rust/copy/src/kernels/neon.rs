//! The kernels on AArch64.

use std::arch::aarch64::*;
use std::arch::asm;

use super::shuffle::{self, Register};
use super::stream::{self, Bypass};
use super::{Kernels, portable, squares};

pub(super) static KERNELS: Kernels = Kernels {
    strided: portable::strided,
    gather: portable::gather,
    stream: stream::stream::<uint8x16_t>,
    streams: true,
    transpose: shuffle::transpose::<uint8x16_t>,
    strip: squares::strip::<uint8x16_t, false>,
    stream_strip: squares::strip::<uint8x16_t, true>,
    stream_columns: stream::stream_columns::<uint8x16_t>,
    // A non-temporal store is ordered like any other here.
    fence: || (),
};

impl Bypass for uint8x16_t {
    #[inline(always)]
    unsafe fn line(source: *const u8, target: *mut u8) {
        // SAFETY: the caller gives 64 bytes on each side.
        unsafe {
            let uint8x16x4_t(a, b, c, d) = vld1q_u8_x4(source);
            Self::store_line::<true>([a, b, c, d], target);
        }
    }
}

/// Applies a pair of instructions to two vectors read as wider elements.
macro_rules! widened {
    ($a:expr, $b:expr, $widen:ident, $narrow:ident, $first:ident, $second:ident) => {
        [$narrow($first($widen($a), $widen($b))), $narrow($second($widen($a), $widen($b)))]
    };
}

impl Register for uint8x16_t {
    const BLOCKS: usize = 1;

    #[inline(always)]
    unsafe fn load([source, _]: [*const u8; 2], offset: isize) -> Self {
        // SAFETY: the caller gives 16 readable bytes.
        unsafe { vld1q_u8(source.offset(offset)) }
    }

    #[inline(always)]
    unsafe fn store(self, [target, _]: [*mut u8; 2], offset: isize) {
        // SAFETY: the caller gives 16 writable bytes.
        unsafe { vst1q_u8(target.offset(offset), self) }
    }

    #[inline(always)]
    unsafe fn store_line<const STREAM: bool>([a, b, c, d]: [Self; 4], target: *mut u8) {
        // SAFETY: the caller gives 64 writable bytes.
        unsafe {
            if !STREAM {
                return vst1q_u8_x4(target, uint8x16x4_t(a, b, c, d));
            }
            asm!(
                "stnp {a:q}, {b:q}, [{target}]",
                "stnp {c:q}, {d:q}, [{target}, #32]",
                a = in(vreg) a, b = in(vreg) b, c = in(vreg) c, d = in(vreg) d,
                target = in(reg) target,
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    unsafe fn zip<const W: usize>(self, other: Self) -> [Self; 2] {
        // SAFETY: the caller vouches for NEON.
        unsafe {
            match W {
                1 => [vzip1q_u8(self, other), vzip2q_u8(self, other)],
                2 => widened!(
                    self,
                    other,
                    vreinterpretq_u16_u8,
                    vreinterpretq_u8_u16,
                    vzip1q_u16,
                    vzip2q_u16
                ),
                4 => widened!(
                    self,
                    other,
                    vreinterpretq_u32_u8,
                    vreinterpretq_u8_u32,
                    vzip1q_u32,
                    vzip2q_u32
                ),
                _ => widened!(
                    self,
                    other,
                    vreinterpretq_u64_u8,
                    vreinterpretq_u8_u64,
                    vzip1q_u64,
                    vzip2q_u64
                ),
            }
        }
    }

    #[inline(always)]
    unsafe fn unzip<const W: usize>(self, other: Self) -> [Self; 2] {
        // SAFETY: the caller vouches for NEON.
        unsafe {
            match W {
                1 => [vuzp1q_u8(self, other), vuzp2q_u8(self, other)],
                2 => widened!(
                    self,
                    other,
                    vreinterpretq_u16_u8,
                    vreinterpretq_u8_u16,
                    vuzp1q_u16,
                    vuzp2q_u16
                ),
                4 => widened!(
                    self,
                    other,
                    vreinterpretq_u32_u8,
                    vreinterpretq_u8_u32,
                    vuzp1q_u32,
                    vuzp2q_u32
                ),
                _ => self.zip::<8>(other),
            }
        }
    }
}
