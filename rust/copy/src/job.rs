//! What every way of running a copy starts from.

use std::cell::RefCell;

use crate::kernels::{Kernels, LINE, Line, Runs, WideKernels};
use crate::simplify::Nest;

#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub source: *const u8,
    pub target: *mut u8,
}

// SAFETY: threads only read the source, and write parts of the target that do not overlap.
unsafe impl Sync for Buffers {}

pub(crate) struct Job<'a> {
    pub nest: &'a Nest,
    pub buffers: Buffers,
    /// All that may be read, which is more than the nest may reach.
    pub readable: &'a [u8],
    pub kernels: &'static Kernels,
    pub wide: Option<&'static WideKernels>,
    /// Whether the target is written past the cache.
    pub stream: bool,
}

impl Job<'_> {
    /// The bytes that may be read from the source's origin on.
    pub fn readable_ahead(&self) -> usize {
        self.readable.as_ptr_range().end.addr() - self.buffers.source.addr()
    }
}

thread_local! {
    /// Where a thread puts bytes in order before it writes them.
    pub(crate) static STAGE: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) };
}

/// Room in a thread's `STAGE`, until that is next resized.
#[derive(Clone, Copy)]
pub(crate) struct Stage {
    pub start: *mut u8,
    /// The room, and the line at each end that `Kernels::stream_staged` may read.
    readable: *const [u8],
}

impl Stage {
    pub fn within(memory: &mut Vec<Line>, bytes: usize) -> Self {
        memory.resize(memory.len().max(bytes.div_ceil(LINE) + 2), Line::ZERO);
        let first = memory.as_mut_ptr().cast::<u8>();
        let readable = std::ptr::slice_from_raw_parts(first, memory.len() * LINE);
        Self { start: first.wrapping_add(LINE), readable }
    }

    pub fn run(self, bytes: usize) -> Runs<'static> {
        Runs { base: self.start, offsets: &[0], bytes, readable: self.readable }
    }
}
