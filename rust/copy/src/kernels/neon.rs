//! The kernels on AArch64.

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute;

use super::shuffle::{self, Register};
use super::stream::{self, Bypass};
use super::{Kernels, portable, squares};

pub(super) static KERNELS: Kernels = Kernels {
    strided: portable::strided,
    gather: portable::gather,
    stream: stream::stream::<[uint8x16_t; 4], false>,
    stream_staged: stream::stream::<[uint8x16_t; 4], true>,
    streams: true,
    transpose: shuffle::transpose::<uint8x16_t>,
    strip: squares::strip::<uint8x16_t, false>,
    stream_strip: squares::strip::<uint8x16_t, true>,
    interleave: squares::interleave::<uint8x16_t>,
    // A non-temporal store is ordered like any other here.
    fence: || (),
};

impl Bypass for [uint8x16_t; 4] {
    // SAFETY: any bits make a vector.
    const ZERO: Self = unsafe { std::mem::zeroed() };

    #[inline(always)]
    unsafe fn load(source: *const u8) -> Self {
        // SAFETY: the caller gives 64 readable bytes.
        let uint8x16x4_t(a, b, c, d) = unsafe { vld1q_u8_x4(source) };
        [a, b, c, d]
    }

    #[inline(always)]
    unsafe fn store(self, target: *mut u8) {
        // SAFETY: the caller gives 64 writable bytes.
        unsafe { uint8x16_t::store_line::<false>(self, target) }
    }

    #[inline(always)]
    unsafe fn stream(self, target: *mut u8) {
        // SAFETY: the caller gives 64 writable bytes.
        unsafe { uint8x16_t::store_line::<true>(self, target) }
    }

    #[inline(always)]
    unsafe fn select(self, other: Self, mask: Self) -> Self {
        // SAFETY: the caller vouches for NEON.
        std::array::from_fn(|at| unsafe { vbslq_u8(mask[at], self[at], other[at]) })
    }
}

/// Applies a pair of instructions to two vectors, read as `$wide`.
macro_rules! widened {
    ($a:expr, $b:expr, $wide:ty, $first:ident, $second:ident) => {{
        let [a, b] = transmute::<[Self; 2], [$wide; 2]>([$a, $b]);
        transmute::<[$wide; 2], [Self; 2]>([$first(a, b), $second(a, b)])
    }};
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
    unsafe fn store_whole(self, target: *mut u8) {
        // SAFETY: the caller gives 16 writable bytes.
        unsafe { vst1q_u8(target, self) }
    }

    #[inline(always)]
    unsafe fn store_pair([first, second]: [Self; 2], [target, _]: [*mut u8; 2], offset: isize) {
        // SAFETY: the caller gives 32 writable bytes.
        unsafe { vst1q_u8_x2(target.offset(offset), uint8x16x2_t(first, second)) }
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
        // SAFETY: the caller vouches for NEON, and any bits make a vector.
        unsafe {
            match W {
                1 => [vzip1q_u8(self, other), vzip2q_u8(self, other)],
                2 => widened!(self, other, uint16x8_t, vzip1q_u16, vzip2q_u16),
                4 => widened!(self, other, uint32x4_t, vzip1q_u32, vzip2q_u32),
                _ => widened!(self, other, uint64x2_t, vzip1q_u64, vzip2q_u64),
            }
        }
    }

    #[inline(always)]
    unsafe fn unzip<const W: usize>(self, other: Self) -> [Self; 2] {
        // SAFETY: the caller vouches for NEON, and any bits make a vector.
        unsafe {
            match W {
                1 => [vuzp1q_u8(self, other), vuzp2q_u8(self, other)],
                2 => widened!(self, other, uint16x8_t, vuzp1q_u16, vuzp2q_u16),
                4 => widened!(self, other, uint32x4_t, vuzp1q_u32, vuzp2q_u32),
                _ => self.zip::<8>(other),
            }
        }
    }
}
