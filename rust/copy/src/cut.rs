//! A range in nearly equal parts.

use std::ops::Range;

/// `0..size` in `count` parts of `step`, but that the first is `lead` longer and the last has the rest.
pub(crate) struct Cut {
    pub size: usize,
    lead: usize,
    step: usize,
    least: usize,
    pub count: usize,
}

impl Cut {
    /// The last part is no shorter than `least`, unless it is the only one.
    pub fn new(size: usize, lead: usize, step: usize, least: usize) -> Self {
        Self { size, lead, step, least, count: size.saturating_sub(lead + least) / step + 1 }
    }

    pub fn part(&self, index: usize) -> Range<usize> {
        let start = |index: usize| if index == 0 { 0 } else { self.lead + index * self.step };
        start(index)..if index + 1 == self.count { self.size } else { start(index + 1) }
    }

    /// No part is longer.
    pub fn longest(&self) -> usize {
        self.lead + self.step + self.least
    }
}
