//! Registers that hold a whole line and can put its bytes in any order, and their portable twin.

use std::array::from_fn;

#[cfg(target_arch = "x86_64")]
use super::avx512;
use super::lines::{self, CACHED, Scratch, TURNED};
use super::weave::{self, Pattern};
use super::{LINE, Line, Prefetch, Strip, VECTOR};
use crate::tuning::Tuning;

/// Bit `n` of a mask stands for byte `n` of a line.
pub(super) trait Wide: Copy {
    unsafe fn load(source: *const u8) -> Self;
    /// To `STREAM` past the cache, the target must be aligned.
    unsafe fn store<const STREAM: bool>(self, target: *mut u8);
    /// Only the bytes in `mask` need be writable.
    unsafe fn store_part(self, target: *mut u8, mask: u64);
    /// Byte `n` is byte `order[n] % LINE` of `self`.
    unsafe fn permute(self, order: Self) -> Self;
    /// The bytes of `other` that are in `mask`, and the rest of `self`.
    unsafe fn merge(self, other: Self, mask: u64) -> Self;
    /// Interleaves elements of `W` bytes, within each vector.
    unsafe fn zip<const W: usize>(self, other: Self) -> [Self; 2];
    /// Byte `n` is byte `order[n]` of `self` and `other` in a row.
    unsafe fn pick(self, other: Self, order: Self) -> Self;
    /// Transposes a square of vectors.
    unsafe fn transpose_vectors(lines: [Self; 4]) -> [Self; 4];
}

type Lines = unsafe fn(Strip, *mut u8, &mut Scratch, &Prefetch);

/// The kernels that need such registers.
pub(crate) struct WideKernels {
    /// Repeats a pattern this many times: through the cache, and past it.
    pub weave: [unsafe fn(&Pattern, *const u8, *mut u8, usize); 2],
    /// Transposes a strip whose elements divide a vector.
    pub lines: Lines,
    /// The same, past the cache. Each column must be whole lines of the target.
    pub stream_lines: Lines,
    /// The same, for any columns. The bytes are all there once the scratch is flushed.
    pub turn_lines: Lines,
}

impl WideKernels {
    /// Those of this CPU, if it has such registers.
    pub fn native() -> Option<&'static Self> {
        #[cfg(target_arch = "x86_64")]
        if avx512::is_detected() {
            return Some(&avx512::KERNELS);
        }
        None
    }

    pub fn choose(tuning: &Tuning) -> Option<&'static Self> {
        tuning.wide.then(|| Self::native().filter(|_| tuning.simd).unwrap_or(&PORTABLE))
    }
}

static PORTABLE: WideKernels = WideKernels {
    weave: [weave::weave::<Line, false>; 2],
    lines: lines::lines::<Line, CACHED>,
    stream_lines: lines::lines::<Line, CACHED>,
    turn_lines: lines::lines::<Line, TURNED>,
};

impl Wide for Line {
    unsafe fn load(source: *const u8) -> Self {
        // SAFETY: the caller gives 64 readable bytes.
        unsafe { source.cast::<Self>().read_unaligned() }
    }

    unsafe fn store<const STREAM: bool>(self, target: *mut u8) {
        // SAFETY: the caller gives 64 writable bytes.
        unsafe { target.cast::<Self>().write_unaligned(self) }
    }

    #[inline(never)]
    unsafe fn store_part(self, target: *mut u8, mask: u64) {
        for at in (0..LINE).filter(|at| mask >> at & 1 == 1) {
            // SAFETY: the byte is in the mask.
            unsafe { target.wrapping_add(at).write(self.0[at]) };
        }
    }

    #[inline(never)]
    unsafe fn permute(self, order: Self) -> Self {
        Self(order.0.map(|at| self.0[usize::from(at) % LINE]))
    }

    #[inline(never)]
    unsafe fn merge(self, other: Self, mask: u64) -> Self {
        Self(from_fn(|at| if mask >> at & 1 == 1 { other.0[at] } else { self.0[at] }))
    }

    #[inline(never)]
    unsafe fn zip<const W: usize>(self, other: Self) -> [Self; 2] {
        [0, VECTOR / 2].map(|half| {
            Self(from_fn(|at| {
                let (vector, element) = (at / VECTOR * VECTOR, at % VECTOR / W);
                [&self, &other][element % 2].0[vector + half + element / 2 * W + at % W]
            }))
        })
    }

    #[inline(never)]
    unsafe fn pick(self, other: Self, order: Self) -> Self {
        Self(order.0.map(usize::from).map(|at| [&self, &other][at / LINE].0[at % LINE]))
    }

    #[inline(never)]
    unsafe fn transpose_vectors(lines: [Self; 4]) -> [Self; 4] {
        from_fn(|line| Self(from_fn(|at| lines[at / VECTOR].0[line * VECTOR + at % VECTOR])))
    }
}
