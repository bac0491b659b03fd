//! The innermost loops, in one set for each instruction set.
//!
//! No kernel touches a byte outside what it is asked to move, and none needs aligned pointers.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod prefetch;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod shuffle;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod squares;
mod stream;

pub(crate) use portable::copy_run;
pub(crate) use prefetch::Prefetch;
pub(crate) use stream::Carry;

use crate::passes::Pass;
use crate::tuning::Tuning;

pub(crate) const LINE: usize = 64;
/// The bytes within which a vector instruction can shuffle, on every instruction set.
pub(crate) const VECTOR: usize = 16;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Line(#[expect(dead_code, reason = "reached through pointers")] [u8; LINE]);

impl Line {
    pub const ZERO: Self = Self([0; LINE]);
}

/// Stretches of `bytes` bytes at `offsets` from `base`.
#[derive(Clone, Copy)]
pub(crate) struct Runs<'a> {
    pub base: *const u8,
    pub offsets: &'a [isize],
    pub bytes: usize,
}

impl Runs<'_> {
    pub fn of(bytes: &[u8]) -> Self {
        Runs { base: bytes.as_ptr(), offsets: &[0], bytes: bytes.len() }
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

/// A strip that will soon be moved, and that is best asked for now. It need not be readable.
#[derive(Clone, Copy)]
pub(crate) struct Ahead<'a> {
    pub source: *const u8,
    pub rows: &'a [isize],
}

/// Where a staged strip goes.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a> {
    pub target: *mut u8,
    pub offsets: &'a [isize],
    /// Whether the sheet has no rows before these.
    pub is_top: bool,
    /// Whether it has none after them.
    pub is_bottom: bool,
}

/// Three loops, innermost first. Each is a count, and a stride in the source and in the target.
pub(crate) type Steps = [(usize, [isize; 2]); 3];

/// To call a kernel, its source must be readable and its target writable, with no overlap.
pub(crate) struct Kernels {
    /// Copies a run of this many bytes at every step.
    pub strided: unsafe fn(*const u8, *mut u8, usize, &Steps),
    /// Lays the runs down one after another.
    pub gather: unsafe fn(Runs, *mut u8, &mut Carry, &mut Prefetch),
    /// The same, past the cache. The bytes are all there once the carry is flushed, and other
    /// threads see them after `fence`.
    pub stream: unsafe fn(Runs, *mut u8, &mut Carry, &mut Prefetch),
    /// Whether `stream` differs from `gather`.
    pub streams: bool,
    pub transpose: unsafe fn(&Pass, *const u8, *mut u8, &mut Prefetch),
    /// Transposes a strip.
    pub strip: unsafe fn(Strip, *mut u8, Option<Ahead>),
    /// The same, past the cache. Each column must be whole lines of the target.
    pub stream_strip: unsafe fn(Strip, *mut u8, Option<Ahead>),
    /// Streams each run to its column. A line that two strips share is the upper one's, so a run is
    /// read past its end, to the end of the target's line. Runs must be a line or more, and two at
    /// the bottom unless they start on a line or at the top.
    pub stream_columns: unsafe fn(Runs, Columns, &mut Carry, &mut Prefetch),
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
