//! Checks a plan, and chooses the way to run it.

use crate::bands::Banding;
use crate::job::{Buffers, Job};
use crate::kernels::{Kernels, LINE, WideKernels};
use crate::plan::{Plan, PlanError, Reach, Source};
use crate::simplify::Nest;
use crate::threads::Threads;
use crate::tuning::Tuning;
use crate::woven::FirstWeaving;
use crate::{sweep, tiled, untiled};

/// Copies from `source` to `target` as `plan` says. If the plan is refused, nothing is written.
pub fn copy(
    plan: &Plan,
    source: Source,
    target: &mut [u8],
    tuning: &Tuning,
    threads: Threads,
) -> Result<(), PlanError> {
    Prepared::new(plan).copy(source, target, tuning, threads)
}

/// A plan that has been checked and simplified as far as it can be without its buffers. For a tiny
/// copy, that is most of the work.
pub struct Prepared {
    /// None if it is empty.
    checked: Option<Result<(Reach, Nest), PlanError>>,
    weaving: FirstWeaving,
}

impl Prepared {
    /// A plan that is refused gives its error when it is run.
    pub fn new(plan: &Plan) -> Self {
        let checked = (!plan.is_empty()).then(|| Ok((plan.check()?, Nest::new(plan))));
        Self { checked, weaving: FirstWeaving::default() }
    }

    /// As [`copy`].
    pub fn copy(
        &self,
        source: Source,
        target: &mut [u8],
        tuning: &Tuning,
        threads: Threads,
    ) -> Result<(), PlanError> {
        let Some(checked) = &self.checked else { return Ok(()) };
        let (reach, nest) = checked.as_ref().map_err(|&error| error)?;
        reach.check(source, target.len())?;
        let buffers = Buffers {
            source: source.bytes.as_ptr().wrapping_add(source.origin),
            target: target.as_mut_ptr(),
        };
        let (kernels, wide) = (Kernels::choose(tuning), WideKernels::choose(tuning));
        // Short runs miss the cache at places that the CPU cannot foresee, so they give it up sooner.
        let cached = if nest.run() < LINE { tuning.stream_bytes / 2 } else { tuning.stream_bytes };
        let stream = (kernels.streams || wide.is_some()) && nest.bytes() >= cached;
        let job = &Job { nest, buffers, readable: source.bytes, kernels, wide, stream };
        // SAFETY: the plan was checked against both buffers, and writes no byte twice.
        unsafe {
            if (!job.stream && untiled::try_tiny(job, tuning))
                || self.weaving.try_copy(job, tuning, threads)
            {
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
}
