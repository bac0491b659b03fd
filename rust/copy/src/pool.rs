//! Threads that follow the CPU affinity and the user's limit, and are rebuilt after `fork`.

use std::num::NonZero;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::tuning::Tuning;

static MAX_THREADS: AtomicUsize = AtomicUsize::new(usize::MAX);
static POOL: Mutex<Option<Arc<Pool>>> = Mutex::new(None);

/// Limits the threads of one copy, the caller's included. `None` lifts the limit.
pub fn set_max_threads(limit: Option<NonZero<usize>>) {
    MAX_THREADS.store(limit.map_or(usize::MAX, NonZero::get), Relaxed);
}

/// How many threads a large copy would use now.
pub fn num_threads() -> usize {
    let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
    cpus.min(MAX_THREADS.load(Relaxed))
}

/// What a pool was built for. It serves only while all of this stays the same.
#[derive(PartialEq)]
struct Setting {
    process: u32,
    max_threads: usize,
    #[cfg(target_os = "linux")]
    affinity: Option<rustix::thread::CpuSet>,
}

struct Pool {
    setting: Setting,
    helpers: Option<ThreadPool>,
}

fn current_pool() -> Option<Arc<Pool>> {
    let setting = Setting {
        process: std::process::id(),
        max_threads: MAX_THREADS.load(Relaxed),
        #[cfg(target_os = "linux")]
        affinity: rustix::thread::sched_getaffinity(None).ok(),
    };
    // Never wait: after a fork, the thread that holds the lock may not exist.
    let mut slot = POOL.try_lock().ok()?;
    if slot.as_ref().is_none_or(|pool| pool.setting != setting) {
        if let Some(inherited) = slot.take_if(|pool| pool.setting.process != setting.process) {
            // Its threads stayed in the parent, so it cannot be shut down.
            std::mem::forget(inherited);
        }
        let helpers = NonZero::new(num_threads() - 1).and_then(|count| {
            let named = ThreadPoolBuilder::new().thread_name(|index| format!("xlaops-{index}"));
            named.num_threads(count.get()).build().ok()
        });
        *slot = Some(Arc::new(Pool { setting, helpers }));
    }
    slot.clone()
}

/// One thread's stretch of the tasks.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

/// Runs `work` on ranges that cover `0..tasks` once. The tasks move `bytes` in all.
///
/// Each thread starts on a stretch of its own, so it faults in its own pages of a new array, and
/// then helps with what the others have left.
pub(crate) fn share(
    tasks: usize,
    bytes: usize,
    tuning: &Tuning,
    work: impl Fn(Range<usize>) + Sync,
) {
    let wanted = (bytes / tuning.thread_bytes.max(1)).min(tasks);
    let pool = (wanted > 1).then(current_pool).flatten();
    let Some(helpers) = pool.as_ref().and_then(|pool| pool.helpers.as_ref()) else {
        return work(0..tasks);
    };
    let threads = wanted.min(helpers.current_num_threads() + 1);
    let grain = (tasks / (2 * wanted)).max(1);
    let each = tasks.div_ceil(threads);
    let shares: Vec<Share> = (0..threads)
        .map(|thread| Share { next: (thread * each).into(), end: tasks.min((thread + 1) * each) })
        .collect();
    let drain = |thread: usize| {
        for share in shares[thread..].iter().chain(&shares[..thread]) {
            while let Some(start) =
                Some(share.next.fetch_add(grain, Relaxed)).filter(|&start| start < share.end)
            {
                work(start..share.end.min(start + grain));
            }
        }
    };
    helpers.in_place_scope(|scope| {
        for thread in 1..threads {
            scope.spawn(move |_| drain(thread));
        }
        drain(0);
    });
}
