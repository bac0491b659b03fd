//! Copies that tiles would not speed up: tiny ones, and long runs that stay in the cache.

use std::ops::Range;

use crate::job::{Buffers, Job};
use crate::kernels::{Kernels, LINE};
use crate::simplify::{Loop, Loops, SOURCE, TARGET};
use crate::threads::{Threads, share};
use crate::tuning::{FEW_STREAMS, FEWEST_TASKS, Tuning};

#[inline]
pub(crate) fn is_tiny(job: &Job, tuning: &Tuning) -> bool {
    let (bytes, most) = (job.nest.bytes(), job.nest.run().saturating_mul(tuning.untiled_runs));
    !job.stream && bytes <= most && bytes < tuning.thread_bytes
}

/// Returns the job's loops in an order that has long runs in few streams, if there is one.
pub(crate) fn in_few_streams(job: &Job, tuning: &Tuning) -> Option<Loops> {
    let (mut loops, run) = (job.nest.loops.clone(), job.nest.run());
    if job.stream || run < LINE || loops.len() < 3 || tuning.untiled_runs == 0 {
        return None;
    }
    if loops[1].size > FEW_STREAMS {
        loops[1..].sort_unstable_by_key(|step| step.strides[SOURCE].unsigned_abs());
    }
    let outer = loops[loops.len() - 1];
    let can_be_shared = outer.size >= FEWEST_TASKS && outer.by_member.is_none();
    (loops[1].size <= FEW_STREAMS && can_be_shared).then_some(loops)
}

/// Shares out the steps of the outermost of `loops`, which must not go by member.
///
/// # Safety
/// `loops` must be the job's, in any order. They must fit the buffers, and write no byte twice.
pub(crate) unsafe fn copy_shared(job: &Job, loops: &[Loop], tuning: &Tuning, threads: Threads) {
    let outer = loops.len() - 1;
    share(loops[outer].size, job.nest.bytes(), tuning, threads, |claims| {
        // SAFETY: the caller vouches for the loops, and each step falls to one thread.
        claims.for_each(|steps| unsafe { copy_steps(job, loops, outer, steps) });
    });
}

/// Copies some steps of one loop on the calling thread.
///
/// # Safety
/// As for `copy_shared`. The loop must have these steps, at least one, and must not go by member.
pub(crate) unsafe fn copy_steps(job: &Job, loops: &[Loop], index: usize, steps: Range<usize>) {
    let mut loops = Loops::from_slice(loops);
    loops[index].size = steps.len();
    // SAFETY: the caller vouches for the steps.
    unsafe { copy_groups(job, &loops, stepped(job.buffers, &loops[index], steps.start, &[])) };
}

/// # Safety
/// `loops` must fit the buffers from `at` on, for every group of the job.
#[inline]
pub(crate) unsafe fn copy_groups(job: &Job, loops: &[Loop], at: Buffers) {
    for index in 0..job.nest.group_count() {
        // SAFETY: the caller vouches for this group.
        unsafe { copy(loops, job.nest.group(index), at, job.kernels) };
    }
}

#[inline]
fn stepped(at: Buffers, axis: &Loop, index: usize, group: &[usize]) -> Buffers {
    Buffers {
        source: at.source.wrapping_offset(axis.offset(SOURCE, index, group)),
        target: at.target.wrapping_offset(axis.offset(TARGET, index, group)),
    }
}

/// # Safety
/// Every offset of `loops` must lie within both buffers.
unsafe fn copy(loops: &[Loop], group: &[usize], at: Buffers, kernels: &Kernels) {
    let Some((run, steps)) = loops.split_first() else { return };
    // SAFETY: each pointer is an offset of `loops`, for which the caller vouches.
    unsafe {
        match steps {
            [.., outer] if steps.len() > 3 || steps.iter().any(|axis| axis.by_member.is_some()) => {
                for index in 0..outer.size {
                    copy(&loops[..steps.len()], group, stepped(at, outer, index, group), kernels);
                }
            }
            _ => {
                let step = |index: usize| {
                    steps.get(index).map_or((1, [0, 0]), |axis| (axis.size, axis.strides))
                };
                (kernels.strided)(at.source, at.target, run.size, &[step(0), step(1), step(2)]);
            }
        }
    }
}
