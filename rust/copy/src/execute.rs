//! Checks a plan, and chooses the way to run it.

use crate::bands::Banding;
use crate::job::{Buffers, Job};
use crate::kernels::{Kernels, LINE};
use crate::plan::{Plan, PlanError, Source};
use crate::simplify::Nest;
use crate::threads::Threads;
use crate::tuning::Tuning;
use crate::{sweep, tiled, untiled};

/// Copies from `source` to `target` as `plan` says. If the plan is refused, nothing is written.
pub fn copy(
    plan: &Plan,
    source: Source,
    target: &mut [u8],
    tuning: &Tuning,
    threads: Threads,
) -> Result<(), PlanError> {
    if plan.is_empty() {
        return Ok(());
    }
    plan.check(source, target.len())?;
    let nest = Nest::new(plan);
    let buffers = Buffers {
        source: source.bytes.as_ptr().wrapping_add(source.origin),
        target: target.as_mut_ptr(),
    };
    let kernels = Kernels::choose(tuning);
    // Short runs miss the cache at places that the CPU cannot foresee, so they give it up sooner.
    let cached = if nest.run() < LINE { tuning.stream_bytes / 2 } else { tuning.stream_bytes };
    let job = &Job { stream: kernels.streams && nest.bytes() >= cached, nest, buffers, kernels };
    // SAFETY: the plan was checked against both buffers, and writes no byte twice.
    unsafe {
        if !job.stream && untiled::try_tiny(job, tuning) {
            return Ok(());
        }
        match Banding::new(job, tuning) {
            Some(banding) => sweep::copy(job, &banding, tuning, threads),
            None if !job.stream && untiled::try_long_runs(job, tuning, threads) => {}
            None => tiled::copy(job, tuning, threads),
        }
    }
    Ok(())
}
