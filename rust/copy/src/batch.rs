//! Many copies as one job, since each alone may be too small for threads or for streaming.

use std::sync::{Mutex, OnceLock, PoisonError};

use crate::plan::PlanError;
use crate::threads::{Threads, available, share};
use crate::tuning::Tuning;

/// With this many targets for each thread, whole targets even out among them.
const TARGETS_PER_THREAD: usize = 4;

/// Calls `fill` once for each target, with its number and with the tuning and threads that its
/// copies should use. Gives the first error.
pub fn fill_each(
    targets: &mut [&mut [u8]],
    tuning: &Tuning,
    threads: Threads,
    fill: impl Fn(usize, &mut [u8], &Tuning, Threads) -> Result<(), PlanError> + Sync,
) -> Result<(), PlanError> {
    let bytes: usize = targets.iter().map(|target| target.len()).sum();
    let mut inner = *tuning;
    if bytes >= tuning.stream_bytes {
        inner.stream_bytes = tuning.stream_bytes.min(tuning.thread_bytes);
    }
    if bytes <= tuning.thread_bytes || targets.len() / TARGETS_PER_THREAD < available(threads) {
        let mut numbered = targets.iter_mut().enumerate();
        return numbered.try_for_each(|(number, target)| fill(number, target, &inner, threads));
    }
    let targets: Vec<_> = targets.iter_mut().map(Mutex::new).collect();
    let failure = OnceLock::new();
    share(targets.len(), bytes, tuning, threads, |claims| {
        for number in claims.flatten() {
            let mut target = targets[number].lock().unwrap_or_else(PoisonError::into_inner);
            if let Err(error) = fill(number, &mut target, &inner, Threads::Caller) {
                failure.get_or_init(|| error);
            }
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
