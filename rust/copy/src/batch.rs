//! Many copies as one job, since each alone may be too small for threads or for streaming.

use std::sync::{Mutex, OnceLock, PoisonError};

use crate::plan::PlanError;
use crate::threads::{Threads, available, share};
use crate::tuning::{FEWEST_TASKS, Tuning};

/// Calls `fill` once for each target, with the tuning and threads that its copies should use. The
/// targets have `bytes` in all. Gives the first error.
pub fn fill_each<T: Send>(
    targets: &mut [T],
    bytes: usize,
    tuning: &Tuning,
    threads: Threads,
    fill: impl Fn(&mut T, &Tuning, Threads) -> Result<(), PlanError> + Sync,
) -> Result<(), PlanError> {
    let mut inner = *tuning;
    if bytes >= tuning.stream_bytes {
        inner.stream_bytes = tuning.stream_bytes.min(tuning.thread_bytes);
    }
    if bytes <= tuning.thread_bytes || targets.len() / FEWEST_TASKS < available(threads) {
        return targets.iter_mut().try_for_each(|target| fill(target, &inner, threads));
    }
    share_each(targets, bytes, tuning, threads, |target| fill(target, &inner, Threads::Caller))
}

/// As [`fill_each`], but each target falls to one thread, however few they are.
pub fn share_each<T: Send>(
    targets: &mut [T],
    bytes: usize,
    tuning: &Tuning,
    threads: Threads,
    fill: impl Fn(&mut T) -> Result<(), PlanError> + Sync,
) -> Result<(), PlanError> {
    let targets: Vec<_> = targets.iter_mut().map(Mutex::new).collect();
    let failure = OnceLock::new();
    share(targets.len(), bytes, tuning, threads, |claims| {
        for number in claims.flatten() {
            let mut target = targets[number].lock().unwrap_or_else(PoisonError::into_inner);
            if let Err(error) = fill(&mut target) {
                failure.get_or_init(|| error);
            }
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
