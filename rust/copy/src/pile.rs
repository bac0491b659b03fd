//! Reads a block of a tall band into a *pile*, which stays in the second cache.
//!
//! Memory is slow to serve many rows at once. So a few rows at a time are read for a long stretch, and
//! interleaved. That makes a lower band of wider elements, which is written like any other.

use crate::kernels::{Kernels, LINE, Line, Prefetch, Runs, Strip};
use crate::tuning::ROWS_ABREAST;

#[derive(Default)]
pub(crate) struct Pile {
    memory: Vec<Line>,
    rows: Vec<isize>,
}

impl Pile {
    /// Returns the wider elements. The last row is repeated until each column is whole lines.
    ///
    /// # Safety
    /// `count` columns of the block must be readable: a line or more, of elements that divide half a line.
    pub unsafe fn fill(
        &mut self,
        kernels: &Kernels,
        block: Strip,
        count: usize,
        mut ahead: Prefetch,
    ) -> Strip<'_> {
        let Strip { source: base, rows, width, .. } = block;
        let abreast = ROWS_ABREAST.min(LINE / 2 / width);
        let layers = rows.len().next_multiple_of(LINE / width) / abreast;
        // An odd number of lines apart, the layers fall in all sets of the cache.
        let pitch = (abreast * count * width).div_ceil(LINE) | 1;
        self.memory.resize(self.memory.len().max(layers * pitch), Line::ZERO);
        self.rows = (0..layers).map(|layer| (layer * pitch * LINE) as isize).collect();
        let source = self.memory.as_mut_ptr().cast::<u8>();
        for (layer, &start) in self.rows.iter().enumerate() {
            let row = |index: usize| rows[(layer * abreast + index).min(rows.len() - 1)];
            let offsets = &std::array::from_fn::<_, ROWS_ABREAST, _>(row)[..abreast];
            let runs = Runs { base, offsets, bytes: count * width, readable: &[] };
            let share = ahead.share(1, layers - layer);
            // SAFETY: the caller vouches for the rows, and the layer has room for them.
            unsafe { (kernels.interleave)(&runs, width, source.offset(start), share) };
        }
        Strip { source, rows: &self.rows, columns: &[], width: abreast * width }
    }
}
