//! Every threshold that chooses how a copy runs. No choice changes its result.

use std::sync::OnceLock;

use crate::caches::Caches;
use crate::kernels::{LINE, WideKernels};

/// The thresholds that follow the CPU. Tests lower them to reach every route with little data.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Use the CPU's vector instructions where it has them; otherwise the portable kernels.
    pub simd: bool,
    /// Take the ways that suit registers of a whole line. Without `simd`, or on a CPU that has none,
    /// their kernels' slow twins stand in.
    pub wide: bool,
    /// Up to this many runs are copied one by one: planning tiles would cost more. With 0, every
    /// copy is tiled.
    pub untiled_runs: usize,
    /// The size of the first cache, and so of a tile. One whose segments would be short may be a
    /// few times larger. The sizes of bands follow from it too.
    pub tile_bytes: usize,
    /// Each thread gets at least this much, which takes longer than waking it.
    pub thread_bytes: usize,
    /// Copies of this size and more bypass the cache, which they would only flush. Copies of short
    /// runs do from half of it.
    pub stream_bytes: usize,
}

impl Tuning {
    /// What suits the CPU that this runs on.
    pub fn native() -> &'static Self {
        static NATIVE: OnceLock<Tuning> = OnceLock::new();
        NATIVE.get().unwrap_or_else(|| {
            // Files are read before the lock is taken, so that a fork meanwhile inherits no held lock.
            let tuning = Self::with(Caches::native());
            NATIVE.get_or_init(|| tuning)
        })
    }

    fn with(caches: Caches) -> Self {
        Self {
            simd: true,
            wide: WideKernels::native().is_some(),
            untiled_runs: 512,
            tile_bytes: caches.first.clamp(16 << 10, 64 << 10),
            thread_bytes: 128 << 10,
            // The source needs the other half. A virtual machine may report a cache that it
            // shares with many others.
            stream_bytes: (caches.last / 2).clamp(2 << 20, 32 << 20),
        }
    }
}

// Threads.
pub(crate) const CLAIMS_PER_THREAD: usize = 128;
/// A stretch of up to this many times `thread_bytes` is claimed whole. It is likely still in its
/// thread's cache from the last call, and fetching part of it from there costs more than waiting.
pub(crate) const KEPT_SHARES: usize = 8;
pub(crate) const SPINS: usize = 10_000;
/// With this many tasks for each thread, or steps of an untiled loop in all, the work evens out.
pub(crate) const FEWEST_TASKS: usize = 4;
/// Threads share out a target of spans in pieces of this many tiles.
pub(crate) const TILES_PER_PIECE: usize = 16;

// Long runs.
/// With one side read or written in order, the cache keeps up with this many places on the other.
pub(crate) const FEW_STREAMS: usize = 16;

// Weaving.
/// Longer runs are as fast whole: within the cache, and past it.
pub(crate) const LONGEST_WOVEN_RUN: [usize; 2] = [2 * LINE, 4 * LINE];
pub(crate) const MAX_STRANDS: usize = 32;
/// Each line of the source is read several times, so the first cache must keep one of every row.
pub(crate) const MAX_WOVEN_ROWS: usize = 12;
/// With more windows to a line, squares are faster: if the runs divide a vector, and if not.
pub(crate) const MAX_WINDOWS: [usize; 2] = [10, 16];
/// Memory gives its best with about this much prefetched and not yet read.
pub(crate) const LEAD: usize = 192 * LINE;

// Bands.
/// Longer runs are as fast in any order: within the cache, and past it.
pub(crate) const LONGEST_BANDED_RUN: [usize; 2] = [LINE, 128 * LINE];
/// A band has at most this many columns, so that the TLB keeps the page of each for the next band.
pub(crate) const MAX_COLUMNS: usize = 2048;
/// A pile holds about this many tiles, which is the size of a second cache.
pub(crate) const PILE_FACTOR: usize = 16;
/// The CPU follows reads in this many places by itself.
pub(crate) const FEW_ROWS: usize = 16;
/// Memory serves more rows than that best if they are prefetched this many at a time.
pub(crate) const ROWS_ABREAST: usize = 8;
/// The CPU follows one run of reads in each page.
pub(crate) const PAGE: usize = 4 << 10;
/// Rows or columns up to this long mostly lie side by side, and are best taken whole.
pub(crate) const SHORT: usize = 16 * LINE;
/// Memory serves stretches of `STRETCH` nearly as well as longer ones, and gains nothing past `LONG`.
pub(crate) const STRETCH: usize = 4 * LINE;
pub(crate) const LONG: usize = 8 << 10;
/// Lines that are written in a row wait for each other unless they fall in this many sets.
pub(crate) const WRITTEN_SETS: usize = 32;
pub(crate) const WIDE_WRITTEN_SETS: usize = 16;
/// The first cache has `SETS` sets, each of `WAYS` lines or more.
pub(crate) const SETS: usize = 64;
pub(crate) const WAYS: usize = 8;
/// Wrapping leaves two steps of a loop to a slow copy, so the loop needs this many.
pub(crate) const WRAPPED_STEPS: usize = 512;
/// Wide bands leave columns up to this long to tiles, if they start or end within a line.
pub(crate) const ALL_ENDS: usize = 3 * LINE;

// Tiles.
/// A tile may grow to this many times the first cache, to make its segments long enough.
pub(crate) const LARGE_TILE_FACTOR: usize = 5;
/// A job has its usual tile, and a few other kinds where a loop or a group ends.
pub(crate) const KEPT_RECIPES: usize = 8;
/// A tile with more segments than this has such short ones that they leave nothing to carry.
pub(crate) const MAX_CARRIES: usize = 4096;
/// Streaming a tile takes about as long as this many passes over it.
pub(crate) const STREAM_PASSES: usize = 2;
