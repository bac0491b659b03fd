//! Threads that follow the CPU affinity and the user's limit, and are rebuilt after `fork`.

use std::num::NonZero;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use rayon::{ThreadPool, ThreadPoolBuilder};
use smallvec::SmallVec;

use crate::tuning::Tuning;

const CLAIMS_PER_THREAD: usize = 128;
const SPINS: usize = 10_000;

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

/// The tasks that fall to one thread: its own stretch, then what the others have left.
pub(crate) struct Claims<'a> {
    shares: &'a [Share],
    turns: Range<usize>,
    grain: usize,
}

impl Iterator for Claims<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        while !self.turns.is_empty() {
            let share = &self.shares[self.turns.start % self.shares.len()];
            let start = share.next.fetch_add(self.grain, Relaxed);
            if start < share.end {
                return Some(start..share.end.min(start + self.grain));
            }
            self.turns.start += 1;
        }
        None
    }
}

/// Has each thread run `work` on claims that together cover `0..tasks` once.
///
/// The tasks move `bytes` in all. Each thread starts on a stretch of its own, so it faults in its
/// own pages of a new array.
pub(crate) fn share(tasks: usize, bytes: usize, tuning: &Tuning, work: impl Fn(Claims) + Sync) {
    let wanted = (bytes / tuning.thread_bytes.max(1)).min(tasks);
    let pool = (wanted > 1).then(current_pool).flatten();
    let helpers = pool.as_ref().and_then(|pool| pool.helpers.as_ref());
    let threads = helpers.map_or(1, |helpers| wanted.min(helpers.current_num_threads() + 1));
    let each = tasks.div_ceil(threads);
    let grain = (each / CLAIMS_PER_THREAD).max(tasks / (4 * wanted.max(1))).max(1);
    let stretch =
        |thread: usize| Share { next: (thread * each).into(), end: tasks.min((thread + 1) * each) };
    let shares: SmallVec<[Share; 2]> = (0..threads).map(stretch).collect();
    let drain =
        |thread: usize| work(Claims { shares: &shares, turns: thread..thread + threads, grain });
    match helpers {
        Some(helpers) => with_volunteers(helpers, threads, &drain),
        None => drain(0),
    }
}

type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// Runs `work(0)` here, and `work(1..threads)` on each helper that wakes before that is done.
///
/// A scope would wait for every helper, and waking one can take longer than a whole small copy.
fn with_volunteers(helpers: &ThreadPool, threads: usize, work: Work) {
    /// Holds the work while helpers may still join. Each one that does holds a read lock.
    struct Offer(Arc<RwLock<Option<Work<'static>>>>);

    impl Drop for Offer {
        fn drop(&mut self) {
            // Helpers are at most one claim from done, which is sooner than a sleeper would wake.
            let spun = (0..SPINS).find_map(|_| {
                std::hint::spin_loop();
                self.0.try_write().ok()
            });
            *spun.unwrap_or_else(|| self.0.write().unwrap_or_else(PoisonError::into_inner)) = None;
        }
    }

    // SAFETY: `offer` is dropped before `work` ends, even in a panic. That waits for the helpers
    // that are using it, and takes it away from those that come later.
    let work = unsafe { std::mem::transmute::<Work, Work<'static>>(work) };
    let offer = Offer(Arc::new(RwLock::new(Some(work))));
    for thread in 1..threads {
        let offered = Arc::clone(&offer.0);
        helpers.spawn(move || {
            if let Ok(Some(work)) = offered.try_read().as_deref() {
                work(thread);
            }
        });
    }
    work(0);
}
