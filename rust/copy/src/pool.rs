//! Threads that follow the CPU affinity and the user's limit, and are rebuilt after `fork`.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rayon::{ThreadPool, ThreadPoolBuilder};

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

pub(crate) struct Pool {
    setting: Setting,
    pub helpers: Option<ThreadPool>,
}

pub(crate) fn current() -> Option<Arc<Pool>> {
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
