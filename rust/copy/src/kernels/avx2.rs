//! The kernels on x86-64 with AVX2.

use std::arch::x86_64::*;

use super::shuffle::{self, Register};
use super::stream::{self, Bypass};
use super::{Columns, Kernels, Prefetch, Runs, Steps, Strip, portable, squares};
use crate::passes::Pass;

pub(super) static KERNELS: Kernels = Kernels {
    strided,
    gather,
    stream: stream::<false>,
    stream_staged: stream::<true>,
    streams: true,
    transpose,
    strip: strip::<false>,
    stream_strip: strip::<true>,
    interleave,
    fence,
};

with_features! { "avx2";
    strided(source: *const u8, target: *mut u8, bytes: usize, steps: &Steps) = portable::strided;
    gather(runs: &Runs, columns: Columns, ahead: &Prefetch) = portable::gather;
    stream<IS_STAGED: bool>(runs: &Runs, columns: Columns, ahead: &Prefetch) = stream::stream::<[__m256i; 2], IS_STAGED>;
    transpose(pass: &Pass, source: *const u8, target: *mut u8, ahead: &Prefetch) = shuffle::transpose::<__m256i>;
    strip<STREAM: bool>(strip: Strip, target: *mut u8, ahead: &Prefetch) = squares::strip::<__m256i, STREAM>;
    interleave(rows: &Runs, width: usize, target: *mut u8, ahead: Prefetch) = squares::interleave::<__m256i>;
}

fn fence() {
    // SAFETY: every x86-64 CPU has SSE.
    unsafe { _mm_sfence() }
}

impl Bypass for [__m256i; 2] {
    // SAFETY: any bits make a vector.
    const ZERO: Self = unsafe { std::mem::zeroed() };

    #[inline(always)]
    unsafe fn load(source: *const u8) -> Self {
        // SAFETY: the caller gives 64 readable bytes.
        unsafe { [_mm256_loadu_si256(source.cast()), _mm256_loadu_si256(source.add(32).cast())] }
    }

    #[inline(always)]
    unsafe fn store(self, target: *mut u8) {
        // SAFETY: the caller gives 64 writable bytes.
        unsafe { __m256i::store_line::<false>([self[0], self[1], self[0], self[1]], target) }
    }

    #[inline(always)]
    unsafe fn stream(self, target: *mut u8) {
        // SAFETY: the caller gives 64 writable bytes that are aligned.
        unsafe { __m256i::store_line::<true>([self[0], self[1], self[0], self[1]], target) }
    }

    #[inline(always)]
    unsafe fn select(self, other: Self, mask: Self) -> Self {
        // SAFETY: the caller vouches for AVX2.
        unsafe {
            [
                _mm256_blendv_epi8(other[0], self[0], mask[0]),
                _mm256_blendv_epi8(other[1], self[1], mask[1]),
            ]
        }
    }
}

impl Register for __m256i {
    const BLOCKS: usize = 2;

    #[inline(always)]
    unsafe fn load([low, high]: [*const u8; 2], offset: isize) -> Self {
        // SAFETY: the caller gives 16 readable bytes at each address.
        unsafe { _mm256_loadu2_m128i(high.offset(offset).cast(), low.offset(offset).cast()) }
    }

    #[inline(always)]
    unsafe fn store(self, [low, high]: [*mut u8; 2], offset: isize) {
        // SAFETY: the caller gives 16 writable bytes at each address.
        unsafe { _mm256_storeu2_m128i(high.offset(offset).cast(), low.offset(offset).cast(), self) }
    }

    #[inline(always)]
    unsafe fn store_whole(self, target: *mut u8) {
        // SAFETY: the caller gives 32 writable bytes.
        unsafe { _mm256_storeu_si256(target.cast(), self) }
    }

    #[inline(always)]
    unsafe fn store_pair([first, second]: [Self; 2], [low, high]: [*mut u8; 2], offset: isize) {
        // SAFETY: the caller gives 32 writable bytes at each address.
        unsafe {
            _mm256_permute2x128_si256::<0x20>(first, second).store_whole(low.offset(offset));
            _mm256_permute2x128_si256::<0x31>(first, second).store_whole(high.offset(offset));
        }
    }

    #[inline(always)]
    unsafe fn store_line<const STREAM: bool>([low, high, ..]: [Self; 4], target: *mut u8) {
        // SAFETY: the caller gives 64 writable bytes, which are aligned if they are streamed.
        unsafe {
            if STREAM {
                _mm256_stream_si256(target.cast(), low);
                _mm256_stream_si256(target.add(32).cast(), high);
            } else {
                _mm256_storeu_si256(target.cast(), low);
                _mm256_storeu_si256(target.add(32).cast(), high);
            }
        }
    }

    #[inline(always)]
    unsafe fn zip<const W: usize>(self, other: Self) -> [Self; 2] {
        // SAFETY: the caller vouches for AVX2.
        unsafe {
            match W {
                1 => [_mm256_unpacklo_epi8(self, other), _mm256_unpackhi_epi8(self, other)],
                2 => [_mm256_unpacklo_epi16(self, other), _mm256_unpackhi_epi16(self, other)],
                4 => [_mm256_unpacklo_epi32(self, other), _mm256_unpackhi_epi32(self, other)],
                _ => [_mm256_unpacklo_epi64(self, other), _mm256_unpackhi_epi64(self, other)],
            }
        }
    }

    #[inline(always)]
    unsafe fn unzip<const W: usize>(self, other: Self) -> [Self; 2] {
        // SAFETY: the caller vouches for AVX2.
        unsafe {
            let evens_first = _mm256_broadcastsi128_si256(match W {
                1 => _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15),
                2 => _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15),
                4 => _mm_setr_epi8(0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15),
                _ => return self.zip::<8>(other),
            });
            _mm256_shuffle_epi8(self, evens_first).zip::<8>(_mm256_shuffle_epi8(other, evens_first))
        }
    }
}
