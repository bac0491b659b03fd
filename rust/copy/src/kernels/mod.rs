//! The innermost loops, in one set for each instruction set.
//!
//! No kernel writes a byte outside what it is asked to move. Only `stream` and `weave` read one, within
//! bounds that they are given.

/// Repeats `$body` for `$index` in `0..$count`, with no loop left for the optimizer to keep.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:expr) => {
        unrolled!(@each $index, $count, $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@each $index:ident, $count:expr, $body:expr; $($value:literal)*) => {
        $(if const { $value < $count } {
            let $index: usize = $value;
            $body;
        })*
    };
}

/// Compiles generic kernels for a CPU with these features, which inlining gives to all their code.
#[cfg(target_arch = "x86_64")]
macro_rules! with_features {
    ($features:literal; $($name:ident$(<$way:ident: $kind:ty>)?($($arg:ident: $of:ty),*) = $kernel:expr;)*) => {$(
        #[target_feature(enable = $features)]
        unsafe fn $name$(<const $way: $kind>)?($($arg: $of),*) {
            // SAFETY: the same contract, and these kernels are chosen only if the CPU has the features.
            unsafe { $kernel($($arg),*) }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod lines;
#[cfg(target_arch = "aarch64")]
mod neon;
mod overshoot;
mod portable;
mod prefetch;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod shuffle;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod squares;
mod stream;
mod weave;
mod wide;

pub(crate) use lines::Scratch;
pub(crate) use prefetch::{Prefetch, list_lines};
pub(crate) use stream::Carry;
pub(crate) use weave::{ABREAST, Pattern, Window, Woven};
pub(crate) use wide::WideKernels;

use crate::passes::Pass;
use crate::tuning::Tuning;

pub(crate) const LINE: usize = 64;
/// The bytes within which a vector instruction can shuffle, on every instruction set.
pub(crate) const VECTOR: usize = 16;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Line(pub [u8; LINE]);

impl Line {
    pub const ZERO: Self = Self([0; LINE]);
}

/// Stretches of `bytes` bytes at `offsets` from `base`.
#[derive(Clone, Copy)]
pub(crate) struct Runs<'a> {
    pub base: *const u8,
    pub offsets: &'a [isize],
    pub bytes: usize,
    /// The memory round them that may be read too.
    pub readable: *const [u8],
}

impl Runs<'_> {
    pub fn of(bytes: &[u8]) -> Self {
        Runs { base: bytes.as_ptr(), offsets: &[0], bytes: bytes.len(), readable: bytes }
    }

    #[inline(always)]
    fn starts(&self) -> impl Iterator<Item = *const u8> {
        self.offsets.iter().map(|&offset| self.base.wrapping_offset(offset))
    }
}

/// Some columns of some rows of a sheet, a line or more each way.
#[derive(Clone, Copy)]
pub(crate) struct Strip<'a> {
    pub source: *const u8,
    /// From `source` to each row.
    pub rows: &'a [isize],
    /// From the target to each column.
    pub columns: &'a [isize],
    /// The bytes in one element.
    pub width: usize,
}

/// Stretches of the target, each of which gets a list of runs, one after another.
pub(crate) struct Columns<'a> {
    pub target: *mut u8,
    pub offsets: &'a [isize],
    /// From the runs of one column to those of the next.
    pub pitch: usize,
    /// The columns take these in turn, starting at `first_carry`.
    pub carries: &'a mut [Carry],
    pub first_carry: usize,
}

impl<'a> Columns<'a> {
    pub fn one(target: *mut u8, carry: &'a mut Carry) -> Self {
        let carries = std::slice::from_mut(carry);
        Self { target, offsets: &[0], pitch: 0, carries, first_carry: 0 }
    }
}

/// Three loops, innermost first. Each is a count, and a stride in the source and in the target.
pub(crate) type Steps = [(usize, [isize; 2]); 3];

/// To call a kernel, its source must be readable and its target writable, with no overlap.
pub(crate) struct Kernels {
    /// Copies a run of this many bytes at every step.
    pub strided: unsafe fn(*const u8, *mut u8, usize, &Steps),
    /// Lays the runs down in each column.
    pub gather: unsafe fn(&Runs, Columns, &Prefetch),
    /// The same, past the cache, for runs of a line or more. The bytes are all there once the carries
    /// are flushed, and other threads see them after `fence`.
    pub stream: unsafe fn(&Runs, Columns, &Prefetch),
    /// The same, for one run to a column, with a line before and after it that may be read.
    pub stream_staged: unsafe fn(&Runs, Columns, &Prefetch),
    /// Whether `stream` differs from `gather`.
    pub streams: bool,
    pub transpose: unsafe fn(&Pass, *const u8, *mut u8, &Prefetch),
    /// Transposes a strip.
    pub strip: unsafe fn(Strip, *mut u8, &Prefetch),
    /// The same, past the cache. Each column must be whole lines of the target.
    pub stream_strip: unsafe fn(Strip, *mut u8, &Prefetch),
    /// Lays down an element of this many bytes from each row in turn. Rows are a line or more.
    pub interleave: unsafe fn(&Runs, usize, *mut u8, Prefetch),
    pub fence: fn(),
}

impl Kernels {
    pub fn choose(tuning: &Tuning) -> &'static Self {
        #[cfg(target_arch = "x86_64")]
        if tuning.simd && is_x86_feature_detected!("avx2") {
            return &avx2::KERNELS;
        }
        #[cfg(target_arch = "aarch64")]
        if tuning.simd && std::arch::is_aarch64_feature_detected!("neon") {
            return &neon::KERNELS;
        }
        let _ = tuning;
        &portable::KERNELS
    }
}
