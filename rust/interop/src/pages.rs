//! Advice to the operating system about the pages of a large result.

use std::ffi::c_int;

const HUGE_PAGE: usize = 2 << 20;

/// Asks that `bytes` be faulted in as huge pages, which changes no byte.
///
/// XLA maps a large result afresh for each run. In small pages, faulting it in takes far longer
/// than the copy.
pub(crate) fn ask_for_huge_pages(bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    // SAFETY: the pages are within `bytes`. A kernel with no huge pages refuses, harmlessly.
    unsafe {
        advise(bytes, libc::MADV_HUGEPAGE);
    }
    let _ = bytes;
}

/// Lets the system take the pages of `bytes` whenever it is short of memory. Writing to a page
/// withdraws the offer of that page. Returns whether the system accepted.
///
/// # Safety
/// `bytes` must be allocated. Each byte may turn to zero at any time until it is next written.
#[cfg(feature = "arrays")]
pub(crate) unsafe fn offer_to_the_system(bytes: *mut [u8]) -> bool {
    #[cfg(unix)]
    // SAFETY: the caller has no use for the contents.
    return unsafe { advise(bytes, libc::MADV_FREE) };
    #[cfg(not(unix))]
    false
}

/// Gives `advice` about the whole huge pages within `bytes`, since advice about part of one would
/// split it. Returns false if there are fewer than two, or the system refuses.
#[cfg(unix)]
unsafe fn advise(bytes: *mut [u8], advice: c_int) -> bool {
    let before = bytes.addr().wrapping_neg() % HUGE_PAGE;
    let pages = bytes.len().saturating_sub(before) / HUGE_PAGE;
    // SAFETY: these pages are within `bytes`, and the caller vouches for the advice.
    pages > 1
        && unsafe { libc::madvise(bytes.byte_add(before).cast(), pages * HUGE_PAGE, advice) } == 0
}
