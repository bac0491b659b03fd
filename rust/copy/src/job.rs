//! What every way of running a copy starts from.

use std::cell::RefCell;

use crate::kernels::{Kernels, Line};
use crate::simplify::Nest;

#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub source: *const u8,
    pub target: *mut u8,
}

// SAFETY: threads only read the source, and write parts of the target that do not overlap.
unsafe impl Sync for Buffers {}

pub(crate) struct Job<'a> {
    pub nest: Nest<'a>,
    pub buffers: Buffers,
    pub kernels: &'static Kernels,
    /// Whether the target is written past the cache.
    pub stream: bool,
}

thread_local! {
    /// Where a thread puts bytes in order before it writes them.
    pub(crate) static STAGE: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) };
}
