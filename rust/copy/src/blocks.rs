//! Where a band lies, and what to ask for while one of its blocks is moved.

use std::ops::Range;

use crate::bands::Banding;
use crate::cut::Cut;
use crate::job::{Buffers, Job};
use crate::kernels::{Prefetch, list_lines};
use crate::sheet::Joined;
use crate::simplify::{SOURCE, TARGET};

pub(crate) struct Band {
    /// Its first element in the source, and its first row in the target, before a column's offset
    /// is added.
    pub corner: Buffers,
    pub group: usize,
    pub is_top: bool,
    /// From its first row to each.
    pub rows: Vec<isize>,
    pub columns: Range<usize>,
    pub blocks: Cut,
}

impl Band {
    /// Bands are numbered down the columns first, so that the next one writes to the same pages.
    pub fn new(job: &Job, banding: &Banding, number: usize, mut offsets: Vec<isize>) -> Self {
        let &Job { nest, buffers: Buffers { source, target }, .. } = job;
        let Banding { sheet, rows: down, columns: across, .. } = banding;
        let (rows, number) = (down.part(number % down.count), number / down.count);
        let rows = rows.start + banding.wrap..rows.end + banding.wrap;
        let (columns, number) = (across.part(number % across.count), number / across.count);
        let steps = nest.volume(&sheet.outer);
        let group = number / steps;
        let joined = |loops, side| Joined { nest, loops, side, group: nest.group(group) };
        let origin = |side, first: usize| {
            joined(&sheet.outer, side).offset(number % steps) + (first * nest.run()) as isize
        };
        let first_row = joined(&sheet.rows, SOURCE).list(rows.clone(), &mut offsets);
        let corner = Buffers {
            source: source.wrapping_offset(origin(SOURCE, columns.start) + first_row),
            target: target.wrapping_offset(origin(TARGET, rows.start)),
        };
        let blocks = Cut::new(columns.len(), 0, banding.block, banding.line);
        Self { corner, group, is_top: rows.start == 0, rows: offsets, columns, blocks }
    }
}

/// Lists the lines of blocks. Most bands have their rows equally far apart, and so share the lists.
#[derive(Default)]
pub(crate) struct Fetcher {
    rows: Vec<isize>,
    /// For the first, a middle and the last block of a band with such rows: its bytes in each row,
    /// and its lines.
    listed: [(usize, Vec<isize>); 3],
}

impl Fetcher {
    /// The lines of a block. A band's first block must be the first that it is asked for.
    pub fn lines(
        &mut self,
        job: &Job,
        banding: &Banding,
        band: &Band,
        block: usize,
    ) -> Prefetch<'_> {
        if block == 0 && self.rows != band.rows {
            self.rows.clone_from(&band.rows);
            self.listed.iter_mut().for_each(|(bytes, _)| *bytes = 0);
        }
        let (part, width) = (band.blocks.part(block), job.nest.run());
        let kind = if block == 0 { 0 } else { 1 + usize::from(block + 1 == band.blocks.count) };
        let (bytes, lines) = &mut self.listed[kind];
        if std::mem::replace(bytes, part.len() * width) != *bytes {
            list_lines(&band.rows, *bytes, banding.fetched_abreast, block == 0, lines);
        }
        Prefetch::new(band.corner.source.wrapping_add(part.start * width), lines)
    }
}
