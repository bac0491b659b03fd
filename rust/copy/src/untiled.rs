//! Copies that tiles would not speed up: tiny ones, and long runs that stay in the cache.

use std::ops::Range;

use smallvec::SmallVec;

use crate::job::{Buffers, Job};
use crate::kernels::{Kernels, LINE};
use crate::simplify::{Loop, SOURCE, TARGET};
use crate::threads::{Threads, share};
use crate::tuning::Tuning;

/// With one side read or written in order, the cache keeps up with this many places on the other.
const FEW_STREAMS: usize = 16;
/// Threads share out the outermost loop, which must have enough steps to even out.
const FEWEST_TASKS: usize = 4;

/// Copies the nest if it is tiny, and says whether it was.
///
/// # Safety
/// The nest must fit the buffers, and write no byte twice.
#[inline]
pub(crate) unsafe fn try_tiny(Job { nest, buffers, kernels, .. }: &Job, tuning: &Tuning) -> bool {
    let bytes = nest.bytes();
    if bytes > nest.run().saturating_mul(tuning.untiled_runs) || bytes >= tuning.thread_bytes {
        return false;
    }
    for group in (0..nest.group_count()).map(|index| nest.group(index)) {
        // SAFETY: the caller vouches for the nest.
        unsafe { copy(&nest.loops, group, *buffers, kernels) };
    }
    true
}

/// Copies the nest if it has long runs in few streams, and says whether it has.
///
/// # Safety
/// As for `try_tiny`.
pub(crate) unsafe fn try_long_runs(job: &Job, tuning: &Tuning, threads: Threads) -> bool {
    let Job { nest, buffers, kernels, .. } = job;
    if nest.run() < LINE || nest.loops.len() < 3 || tuning.untiled_runs == 0 {
        return false;
    }
    let mut loops: SmallVec<[Loop; 8]> = nest.loops.clone();
    if loops[1].size > FEW_STREAMS {
        loops[1..].sort_unstable_by_key(|each| each.strides[SOURCE].unsigned_abs());
    }
    let outer = loops[loops.len() - 1];
    if loops[1].size > FEW_STREAMS || outer.size < FEWEST_TASKS || outer.by_member.is_some() {
        return false;
    }
    share(outer.size, nest.bytes(), tuning, threads, |claims| {
        let mut loops = loops.clone();
        for steps in claims {
            loops[nest.loops.len() - 1].size = steps.len();
            for group in (0..nest.group_count()).map(|index| nest.group(index)) {
                // SAFETY: the caller vouches for the nest, and the pool hands each step to one thread.
                unsafe {
                    copy(&loops, group, stepped(*buffers, &outer, steps.start, group), kernels)
                };
            }
        }
    });
    true
}

/// Copies some steps of one loop on the calling thread: the ends that another way leaves over.
///
/// # Safety
/// As for `try_tiny`. The loop must have these steps, at least one, and must not go by member.
pub(crate) unsafe fn copy_steps(job: &Job, index: usize, steps: Range<usize>) {
    let mut loops = job.nest.loops.clone();
    loops[index].size = steps.len();
    for group in (0..job.nest.group_count()).map(|index| job.nest.group(index)) {
        let first = stepped(job.buffers, &loops[index], steps.start, group);
        // SAFETY: the caller vouches for the steps.
        unsafe { copy(&loops, group, first, job.kernels) };
    }
}

#[inline]
fn stepped(at: Buffers, each: &Loop, index: usize, group: &[usize]) -> Buffers {
    Buffers {
        source: at.source.wrapping_offset(each.offset(SOURCE, index, group)),
        target: at.target.wrapping_offset(each.offset(TARGET, index, group)),
    }
}

/// # Safety
/// Every offset of `loops` must lie within both buffers.
unsafe fn copy(loops: &[Loop], group: &[usize], at: Buffers, kernels: &Kernels) {
    let Some((run, steps)) = loops.split_first() else { return };
    // SAFETY: each pointer is an offset of `loops`, for which the caller vouches.
    unsafe {
        match steps {
            [.., outer] if steps.len() > 3 || steps.iter().any(|each| each.by_member.is_some()) => {
                for index in 0..outer.size {
                    copy(&loops[..steps.len()], group, stepped(at, outer, index, group), kernels);
                }
            }
            _ => {
                let step = |index: usize| {
                    steps.get(index).map_or((1, [0, 0]), |each| (each.size, each.strides))
                };
                (kernels.strided)(at.source, at.target, run.size, &[step(0), step(1), step(2)]);
            }
        }
    }
}
