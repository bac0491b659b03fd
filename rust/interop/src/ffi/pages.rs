//! XLA maps a large result afresh for each run. In small pages, faulting it in takes far longer
//! than the copy.

/// Asks that `bytes` be faulted in as huge pages. It is only advice, and changes no byte.
#[cfg(target_os = "linux")]
pub(super) fn ask_for_huge_pages(bytes: &mut [u8]) {
    use rustix::mm::{Advice, madvise};

    const HUGE_PAGE: usize = 2 << 20;
    let before = bytes.as_ptr().align_offset(HUGE_PAGE).min(bytes.len());
    let (whole_pages, _) = bytes[before..].as_chunks_mut::<HUGE_PAGE>();
    if whole_pages.len() > 1 {
        let (start, length) = (whole_pages.as_mut_ptr().cast(), size_of_val(whole_pages));
        // SAFETY: these pages are within `bytes`. A kernel with no huge pages refuses, harmlessly.
        let _ = unsafe { madvise(start, length, Advice::LinuxHugepage) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn ask_for_huge_pages(_: &mut [u8]) {}
