//! The wide kernels on x86-64 with AVX-512 and its permutes of bytes.

use std::arch::x86_64::*;

use super::lines::{self, CACHED, STREAMED, Scratch, TURNED};
use super::weave::{self, Pattern};
use super::wide::{Wide, WideKernels};
use super::{Prefetch, Strip};

pub(super) static KERNELS: WideKernels = WideKernels {
    weave: [weave::<false>, weave::<true>],
    lines: lines::<CACHED>,
    stream_lines: lines::<STREAMED>,
    turn_lines: lines::<TURNED>,
};

pub(super) fn is_detected() -> bool {
    is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi")
}

with_features! { "avx512bw,avx512vbmi";
    weave<STREAM: bool>(pattern: &Pattern, source: *const u8, target: *mut u8, repeats: usize) = weave::weave::<__m512i, STREAM>;
    lines<WAY: u8>(strip: Strip, target: *mut u8, scratch: &mut Scratch, ahead: &Prefetch) = lines::lines::<__m512i, WAY>;
}

impl Wide for __m512i {
    #[inline(always)]
    unsafe fn load(source: *const u8) -> Self {
        // SAFETY: the caller gives 64 readable bytes.
        unsafe { _mm512_loadu_si512(source.cast()) }
    }

    #[inline(always)]
    unsafe fn store<const STREAM: bool>(self, target: *mut u8) {
        // SAFETY: the caller gives 64 writable bytes, which are aligned if they are streamed.
        unsafe {
            if STREAM {
                _mm512_stream_si512(target.cast(), self)
            } else {
                _mm512_storeu_si512(target.cast(), self)
            }
        }
    }

    #[inline(always)]
    unsafe fn store_part(self, target: *mut u8, mask: u64) {
        // SAFETY: the bytes in the mask are writable, and the others are not touched.
        unsafe { _mm512_mask_storeu_epi8(target.cast(), mask, self) }
    }

    #[inline(always)]
    unsafe fn permute(self, order: Self) -> Self {
        // SAFETY: the caller vouches for the instruction set.
        unsafe { _mm512_permutexvar_epi8(order, self) }
    }

    #[inline(always)]
    unsafe fn merge(self, other: Self, mask: u64) -> Self {
        // SAFETY: the caller vouches for the instruction set.
        unsafe { _mm512_mask_mov_epi8(self, mask, other) }
    }

    #[inline(always)]
    unsafe fn zip<const W: usize>(self, other: Self) -> [Self; 2] {
        // SAFETY: the caller vouches for the instruction set.
        unsafe {
            match W {
                1 => [_mm512_unpacklo_epi8(self, other), _mm512_unpackhi_epi8(self, other)],
                2 => [_mm512_unpacklo_epi16(self, other), _mm512_unpackhi_epi16(self, other)],
                4 => [_mm512_unpacklo_epi32(self, other), _mm512_unpackhi_epi32(self, other)],
                _ => [_mm512_unpacklo_epi64(self, other), _mm512_unpackhi_epi64(self, other)],
            }
        }
    }

    #[inline(always)]
    unsafe fn pick(self, other: Self, order: Self) -> Self {
        // SAFETY: the caller vouches for the instruction set.
        unsafe { _mm512_permutex2var_epi8(self, order, other) }
    }

    #[inline(always)]
    unsafe fn transpose_vectors([a, b, c, d]: [Self; 4]) -> [Self; 4] {
        const EVEN: i32 = 0b10_00_10_00;
        const ODD: i32 = 0b11_01_11_01;
        macro_rules! unzip {
            ($a:expr, $b:expr) => {
                [_mm512_shuffle_i64x2::<EVEN>($a, $b), _mm512_shuffle_i64x2::<ODD>($a, $b)]
            };
        }
        // SAFETY: the caller vouches for the instruction set.
        unsafe {
            let (upper, lower) = (unzip!(a, b), unzip!(c, d));
            let (even, odd) = (unzip!(upper[0], lower[0]), unzip!(upper[1], lower[1]));
            [even[0], odd[0], even[1], odd[1]]
        }
    }
}
