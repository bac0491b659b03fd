//! Makes each line of the target from a few *windows* of the source, each a line long, as a table says.

use super::wide::Wide;
use super::{Line, Prefetch};

/// This many repeats are made together, so that they share the reading of the table.
pub(crate) const ABREAST: usize = 8;

/// One period of a copy, in whole lines of the target.
pub(crate) struct Pattern {
    pub lines: Vec<Woven>,
    /// Those of each line in turn.
    pub windows: Vec<Window>,
    /// From one repeat to the next, in the source and in the target.
    pub period: [usize; 2],
    /// What to ask for with each `ABREAST` repeats, from their place in the source.
    pub fetched: Vec<isize>,
}

pub(crate) struct Woven {
    /// Where in its window each byte is.
    pub order: Line,
    pub offset: isize,
    /// One or more.
    pub windows: usize,
}

pub(crate) struct Window {
    pub offset: isize,
    /// The bytes of the line that come from it.
    pub mask: u64,
}

/// # Safety
/// The windows of all repeats must be readable, and their lines writable and aligned. The CPU must
/// have `R`'s instructions.
#[inline(always)]
pub(super) unsafe fn weave<R: Wide, const STREAM: bool>(
    pattern: &Pattern,
    source: *const u8,
    target: *mut u8,
    repeats: usize,
) {
    assert!(repeats >= ABREAST);
    let [read, written] = pattern.period;
    // The last repeats overlap those before them.
    for first in (0..repeats).step_by(ABREAST).map(|first| first.min(repeats - ABREAST)) {
        let (from, to) = (source.wrapping_add(first * read), target.wrapping_add(first * written));
        let (mut ahead, mut rest) = (Prefetch::new(from, &pattern.fetched), &pattern.windows[..]);
        for line in &pattern.lines {
            ahead.ask(ABREAST);
            let windows;
            (windows, rest) = rest.split_at(line.windows);
            // SAFETY: these are windows and lines of the caller's repeats.
            unsafe {
                let order = R::load(line.order.0.as_ptr());
                let mut made = [order; ABREAST];
                for window in windows {
                    for (index, made) in made.iter_mut().enumerate() {
                        let bytes = R::load(from.wrapping_offset(window.offset).add(index * read));
                        *made = made.merge(bytes.permute(order), window.mask);
                    }
                }
                let to = to.wrapping_offset(line.offset);
                for (index, made) in made.into_iter().enumerate() {
                    made.store::<STREAM>(to.add(index * written));
                }
            }
        }
        ahead.finish();
    }
}
