//! XLA's own threads as the helpers of a copy, so that the two never compete for a core.

use std::ffi::c_void;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, RwLock};

use xlaops_copy::Invitation;

use super::abi::{self, Header};

/// XLA starts a thread for each device even where there are fewer cores.
static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

pub(super) struct Workers<'a> {
    api: &'a abi::Api,
    context: *mut c_void,
    outcome: Arc<Outcome>,
}

/// Whether a helper panicked. Each holds a read lock until it has said.
type Outcome = RwLock<AtomicBool>;

struct Errand(Invitation, Arc<Outcome>);

impl<'a> Workers<'a> {
    /// # Safety
    /// Both must be those of a call that lasts for `'a`.
    pub unsafe fn new(api: &'a abi::Api, context: *mut c_void) -> Self {
        Self { api, context, outcome: Arc::default() }
    }

    /// One fewer than the pool has, since the handler itself most often runs on it.
    pub fn helpers(&self) -> usize {
        let mut count = 0;
        let header = Header::of::<abi::CountThreads>();
        let question = abi::CountThreads { header, context: self.context, count: &raw mut count };
        if !self.succeeds(self.api.count_threads, question) {
            return 0;
        }
        usize::try_from(count).unwrap_or(0).min(*CORES).saturating_sub(1)
    }

    pub fn invite(&self, invitation: Invitation) {
        let errand = Box::into_raw(Box::new(Errand(invitation, Arc::clone(&self.outcome))));
        let (header, context) = (Header::of::<abi::Schedule>(), self.context);
        let request = abi::Schedule { header, context, task: run_errand, data: errand.cast() };
        if !self.succeeds(self.api.schedule, request) {
            // SAFETY: XLA refused the errand, so it is still ours.
            drop(unsafe { Box::from_raw(errand) });
        }
    }

    pub fn any_panicked(&self) -> bool {
        self.outcome.write().map_or(true, |panicked| panicked.load(Relaxed))
    }

    fn succeeds<T>(&self, entry: abi::Entry<T>, mut arguments: T) -> bool {
        let Some(entry) = entry else { return false };
        // SAFETY: the arguments are of the entry's own type, and hold this call's context.
        let error = unsafe { entry(&raw mut arguments) };
        if let (false, Some(destroy)) = (error.is_null(), self.api.destroy_error) {
            let header = Header::of::<abi::DestroyError>();
            // SAFETY: the error is ours, and is not read again.
            unsafe { destroy(&mut abi::DestroyError { header, error }) };
        }
        error.is_null()
    }
}

unsafe extern "C" fn run_errand(errand: *mut c_void) {
    // SAFETY: `invite` gave XLA this box, and XLA runs a task once.
    let Errand(invitation, outcome) = *unsafe { Box::from_raw(errand.cast::<Errand>()) };
    if let Ok(panicked) = outcome.read() {
        panicked.fetch_or(catch_unwind(AssertUnwindSafe(invitation)).is_err(), Relaxed);
    }
}
