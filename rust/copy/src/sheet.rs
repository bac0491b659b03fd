//! Reads a loop nest as matrices whose rows and columns may each take in several loops.
//!
//! Short loops, which one at a time would waste registers and cache lines, thus add up to long ones.

use std::ops::Range;

use crate::simplify::{Nest, PerLoop, SOURCE, Side, TARGET};
use crate::tuning::LONG;

/// A matrix at each step of the outer loops. Its elements are the nest's runs. A row is contiguous in
/// the source, and a column in the target.
#[derive(Clone)]
pub(crate) struct Sheet {
    /// The loops that count the rows, innermost first.
    pub rows: PerLoop,
    pub columns: PerLoop,
    pub outer: PerLoop,
}

impl Sheet {
    /// The sheet with the fewest ends of rows and of columns, if the nest has any. An end costs a
    /// read more than a write, which waits for nothing.
    pub fn of(nest: &Nest) -> Option<Self> {
        let orders = nest.orders();
        let [across, down] = [SOURCE, TARGET].map(|side| contiguous(nest, side, &orders[side]));
        // A loop that is contiguous on both sides can serve only one of them.
        let cuts = (1..=across.len()).map(|taken| {
            let free = down.iter().take_while(|index| !across[..taken].contains(index)).count();
            [&down[..free], &across[..taken]]
        });
        let ends = |loops: &[usize]| 64 * LONG / (nest.volume(loops) * nest.run()).min(LONG);
        let [rows, columns] = cuts
            .filter(|[rows, _]| !rows.is_empty())
            .min_by_key(|[rows, columns]| ends(rows) + 2 * ends(columns))?;
        let is_outer = |index: &usize| !rows.contains(index) && !columns.contains(index);
        let outer = orders[TARGET][1..].iter().copied().filter(is_outer).collect();
        Some(Self { rows: rows.into(), columns: columns.into(), outer })
    }

    /// How many columns later the target goes on from the end of one, if it does in this sheet.
    pub fn sequel(&self, nest: &Nest) -> Option<usize> {
        let next = 1 + self.rows.len();
        let inner = self.columns.iter().position(|&index| index == next)?;
        let goes_on = nest.loops[next].continues(TARGET, nest.volume(&self.rows) * nest.run());
        goes_on.then(|| nest.volume(&self.columns[..inner]))
    }
}

/// The loops after the run that are contiguous on `side`, given its order.
fn contiguous<'a>(nest: &Nest, side: Side, order: &'a [usize]) -> &'a [usize] {
    let continues = |&at: &usize| nest.loops[order[at]].continues(side, nest.volume(&order[..at]));
    &order[1..][..(1..order.len()).take_while(continues).count()]
}

/// Loops of a nest taken as one, on one side and for one group.
#[derive(Clone, Copy)]
pub(crate) struct Joined<'a> {
    pub nest: &'a Nest,
    pub loops: &'a [usize],
    pub side: Side,
    pub group: &'a [usize],
}

impl Joined<'_> {
    pub fn offset(self, mut step: usize) -> isize {
        let part = |&index: &usize| {
            let axis = &self.nest.loops[index];
            let at = step % axis.size;
            step /= axis.size;
            axis.offset(self.side, at, self.group)
        };
        self.loops.iter().map(part).sum()
    }

    /// Gives the offset of the first of `steps`, and makes `offsets` those of all from there.
    pub fn list(self, steps: Range<usize>, offsets: &mut Vec<isize>) -> isize {
        let (inner, laps) =
            (&self.nest.loops[self.loops[0]], Self { loops: &self.loops[1..], ..self });
        let (first, stride) = (self.offset(steps.start), inner.strides[self.side]);
        offsets.resize(steps.len(), 0);
        let (mut lap, mut at) = (steps.start / inner.size, steps.start % inner.size);
        let mut rest = &mut offsets[..];
        while let Some(these) =
            rest.split_off_mut(..rest.len().min(inner.size - at)).filter(|these| !these.is_empty())
        {
            let origin = laps.offset(lap) - first;
            if inner.by_member == Some(self.side) {
                these
                    .iter_mut()
                    .zip(&self.group[at..])
                    .for_each(|(slot, &id)| *slot = origin + id as isize * stride);
            } else {
                let mut offset = origin + at as isize * stride;
                for slot in these {
                    *slot = offset;
                    offset = offset.wrapping_add(stride);
                }
            }
            (lap, at) = (lap + 1, 0);
        }
        first
    }
}
