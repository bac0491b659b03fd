//! Shares the tasks of a copy among the threads that its caller chose.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

use smallvec::SmallVec;

use crate::pool;
use crate::tuning::{CLAIMS_PER_THREAD, KEPT_SHARES, SPINS, Tuning};

/// An invitation to help with a copy. It may be run at any time, on any thread, or never.
pub type Invitation = Box<dyn FnOnce() + Send>;

/// Who copies. The calling thread always does, and it never waits for a helper that has not begun.
#[derive(Clone, Copy)]
pub enum Threads<'a> {
    /// The calling thread alone.
    Caller,
    /// The engine's own, as many as [`num_threads`](crate::num_threads) says.
    Pool,
    /// Up to `helpers` of the caller's. `invite` is called on the calling thread, once for each
    /// that the copy is large enough to use.
    Lent { helpers: usize, invite: &'a dyn Fn(Invitation) },
}

/// How many threads a large copy would get.
pub(crate) fn available(threads: Threads) -> usize {
    let own = || pool::current()?.helpers.as_ref().map(|own| own.current_num_threads());
    match threads {
        Threads::Caller => 1,
        Threads::Pool => 1 + own().unwrap_or(0),
        Threads::Lent { helpers, .. } => helpers.saturating_add(1),
    }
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
pub(crate) fn share(
    tasks: usize,
    bytes: usize,
    tuning: &Tuning,
    threads: Threads,
    work: impl Fn(Claims) + Sync,
) {
    let wanted = (bytes / tuning.thread_bytes.max(1)).min(tasks).max(1);
    let pool = (wanted > 1 && matches!(threads, Threads::Pool)).then(pool::current).flatten();
    let own = pool.as_ref().and_then(|pool| pool.helpers.as_ref());
    let (helpers, invite): (usize, &dyn Fn(Invitation)) = match (threads, own) {
        (Threads::Lent { helpers, invite }, _) => (helpers, invite),
        (_, Some(own)) => (own.current_num_threads(), &|invitation| own.spawn(invitation)),
        (_, None) => (0, &drop),
    };
    let threads = wanted.min(helpers.saturating_add(1));
    let length = tasks.div_ceil(threads);
    let is_kept = bytes / threads / KEPT_SHARES <= tuning.thread_bytes;
    let grain =
        if is_kept { length } else { (length / CLAIMS_PER_THREAD).max(tasks / (4 * wanted)) }
            .max(1);
    let stretch = |thread: usize| Share {
        next: (thread * length).into(),
        end: tasks.min((thread + 1) * length),
    };
    let shares: SmallVec<[Share; 2]> = (0..threads).map(stretch).collect();
    let drain =
        |thread: usize| work(Claims { shares: &shares, turns: thread..thread + threads, grain });
    if threads > 1 { with_volunteers(invite, threads, &drain) } else { drain(0) }
}

type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// Runs `work(0)` here, and `work(1..threads)` on each helper that wakes before that is done.
///
/// A scope would wait for every helper, and waking one can take longer than a whole small copy.
fn with_volunteers(invite: &dyn Fn(Invitation), threads: usize, work: Work) {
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
        invite(Box::new(move || {
            if let Ok(Some(work)) = offered.try_read().as_deref() {
                work(thread);
            }
        }));
    }
    work(0);
}
