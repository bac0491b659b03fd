//! Checks a plan, chooses its route, and runs it.

use crate::bands::{Banding, Writes};
use crate::job::{Buffers, Job};
use crate::kernels::{Kernels, LINE, WideKernels};
use crate::plan::{Plan, PlanError, Reach, Source};
use crate::simplify::Nest;
use crate::threads::Threads;
use crate::tuning::Tuning;
use crate::woven::FirstWeaving;
use crate::{sweep, tiled, untiled};

/// The ways to run a copy. It takes the first that suits it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// It has so few runs that any planning would cost more than it saves (`untiled`).
    Tiny,
    /// It has one long loop, and registers are wide: a short pattern of lines repeats (`woven`).
    Woven,
    /// It is a transpose with sides of a line or more: a `sheet` is swept in `bands`.
    Bands(Writes),
    /// It has long runs in few streams, and stays in the cache (`untiled`).
    LongRuns,
    /// Anything else is cut into cache-sized tiles (`tiling`), each with a `recipe`.
    Tiles,
}

/// Copies from `source` to `target` as `plan` says. If the plan is refused, nothing is written.
pub fn copy(
    plan: &Plan,
    source: Source,
    target: &mut [u8],
    tuning: &Tuning,
    threads: Threads,
) -> Result<(), PlanError> {
    Prepared::new(plan).copy(source, target, tuning, threads).map(drop)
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

    /// As [`copy`]. Returns the route that it took.
    pub fn copy(
        &self,
        source: Source,
        target: &mut [u8],
        tuning: &Tuning,
        threads: Threads,
    ) -> Result<Route, PlanError> {
        let Some(checked) = &self.checked else { return Ok(Route::Tiny) };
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
            if untiled::is_tiny(job, tuning) {
                untiled::copy_groups(job, &nest.loops, job.buffers);
                Ok(Route::Tiny)
            } else if let Some(weaving) = self.weaving.get(job, tuning) {
                weaving.copy(job, tuning, threads);
                Ok(Route::Woven)
            } else if let Some(banding) = Banding::new(job, tuning) {
                sweep::copy(job, &banding, tuning, threads);
                Ok(Route::Bands(banding.writes))
            } else if let Some(loops) = untiled::in_few_streams(job, tuning) {
                untiled::copy_shared(job, &loops, tuning, threads);
                Ok(Route::LongRuns)
            } else {
                tiled::copy(job, tuning, threads);
                Ok(Route::Tiles)
            }
        }
    }
}
