//! The thresholds that choose how a copy runs. No choice changes its result.

/// Tests and fuzzers lower these to reach every path with little data.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Use the CPU's vector instructions where it has them; otherwise the portable kernels.
    pub simd: bool,
    /// Up to this many runs are copied one by one: planning tiles would cost more. With 0, every
    /// copy is tiled.
    pub untiled_runs: usize,
    /// The size of a tile. One whose segments would be short may be a few times larger.
    pub tile_bytes: usize,
    /// Each thread gets at least this much, which takes longer than waking it.
    pub thread_bytes: usize,
    /// Copies of this size and more bypass the cache, which they would only flush.
    pub stream_bytes: usize,
}

impl Tuning {
    /// What suits the CPU that this runs on.
    pub fn native() -> &'static Self {
        &Self {
            simd: true,
            untiled_runs: 512,
            tile_bytes: 32 << 10,
            thread_bytes: 192 << 10,
            stream_bytes: 8 << 20,
        }
    }
}
