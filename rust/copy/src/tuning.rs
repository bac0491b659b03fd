//! The thresholds that choose how a copy runs. No choice changes its result.

use std::sync::OnceLock;

use crate::caches::Caches;
use crate::kernels::WideKernels;

/// Tests and fuzzers lower these to reach every path with little data.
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
