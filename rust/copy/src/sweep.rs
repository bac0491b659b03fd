//! Runs a job band by band, and each band block by block.

use std::ops::Range;

use crate::bands::{Banding, Writes};
use crate::blocks::{Band, Fetcher};
use crate::cut::Cut;
use crate::job::{Job, STAGE, Stage};
use crate::kernels::{Carry, Columns, LINE, Line, Prefetch, Runs, Scratch, Strip};
use crate::pile::Pile;
use crate::sheet::Joined;
use crate::simplify::TARGET;
use crate::threads::{Threads, share};
use crate::tuning::Tuning;
use crate::untiled;

/// # Safety
/// The nest must fit the buffers, and write no byte twice. `banding` must be the job's.
pub(crate) unsafe fn copy(job: &Job, banding: &Banding, tuning: &Tuning, threads: Threads) {
    if banding.wrap > 0 {
        let index = banding.sheet.rows.len();
        let last = job.nest.loops[index].size - 1;
        // SAFETY: these are steps of that loop. They are done before any thread writes next to them.
        unsafe {
            untiled::copy_steps(job, &job.nest.loops, index, 0..1);
            untiled::copy_steps(job, &job.nest.loops, index, last..last + 1);
        }
    }
    let width = job.nest.run();
    share(banding.count(job.nest), job.nest.bytes(), tuning, threads, |claims| {
        STAGE.with_borrow_mut(|stage| {
            let (mut worker, mut numbers) = (Worker::new(job, banding, stage), claims.flatten());
            let (mut fetcher, mut pile, mut spare) = (Fetcher::default(), Pile::default(), vec![]);
            let mut next = numbers.next().map(|number| Band::new(job, banding, number, Vec::new()));
            while let Some(band) = next {
                next = numbers.next().map(|number| Band::new(job, banding, number, spare));
                worker.list_columns(&band);
                for block in 0..band.blocks.count {
                    let mut later = match &next {
                        _ if !job.stream || banding.fetched_abreast == 0 => Prefetch::NONE,
                        _ if block + 1 < band.blocks.count => {
                            fetcher.lines(job, banding, &band, block + 1)
                        }
                        Some(next) => fetcher.lines(job, banding, next, 0),
                        None => Prefetch::NONE,
                    };
                    let part = band.blocks.part(block);
                    let source = band.corner.source.wrapping_add(part.start * width);
                    let mut read = Strip { source, rows: &band.rows, columns: &[], width };
                    // SAFETY: the caller vouches for the nest, and each band falls to one thread.
                    unsafe {
                        if banding.writes == Writes::Piled {
                            read = pile.fill(job.kernels, read, part.len(), later.share(1, 2));
                        }
                        worker.copy(&band, part, read, later);
                    }
                }
                spare = band.rows;
            }
            // SAFETY: the target is still the job's.
            unsafe {
                worker.carries.iter_mut().for_each(|carry| carry.flush());
                worker.scratch.flush();
            }
        });
        (job.kernels.fence)();
    });
}

/// One thread's part in a job.
struct Worker<'a> {
    job: &'a Job<'a>,
    banding: &'a Banding,
    /// The offsets of the columns of the last band, and its group and first column.
    columns: Vec<isize>,
    listed: Option<(usize, usize)>,
    stage: Stage,
    /// Where each column of a strip is in the stage.
    slots: Vec<isize>,
    /// A column has the same one as the column that it goes on from.
    carries: Vec<Carry>,
    scratch: Scratch,
}

impl<'a> Worker<'a> {
    fn new(job: &'a Job, banding: &'a Banding, memory: &'a mut Vec<Line>) -> Self {
        let Banding { writes, rows, columns, line, strip, sequel, .. } = banding;
        // An odd number of lines apart, the columns fall in all sets of the cache.
        let pitch = ((rows.longest() * job.nest.run()).div_ceil(LINE) | 1) * LINE;
        let is_staged = matches!(writes, Writes::Direct | Writes::Staged | Writes::Piled);
        let staged = if is_staged { strip + line } else { 0 };
        let carried = if job.stream { sequel.unwrap_or(columns.longest()) } else { 0 };
        let is_wide = *writes == Writes::Lines;
        Self {
            job,
            banding,
            columns: Vec::new(),
            listed: None,
            stage: Stage::within(memory, staged * pitch),
            slots: (0..staged).map(|column| (column * pitch) as isize).collect(),
            carries: vec![Carry::EMPTY; if is_wide { 0 } else { carried }],
            scratch: if is_wide {
                Scratch::new(rows.longest().min(rows.size), job.nest.run(), strip / line, carried)
            } else {
                Scratch::default()
            },
        }
    }

    fn list_columns(&mut self, band: &Band) {
        let wanted = Some((band.group, band.columns.start));
        if std::mem::replace(&mut self.listed, wanted) != wanted {
            let (nest, loops) = (self.job.nest, &self.banding.sheet.columns);
            let columns = Joined { nest, loops, side: TARGET, group: nest.group(band.group) };
            let first = columns.list(band.columns.clone(), &mut self.columns);
            self.columns.iter_mut().for_each(|offset| *offset += first);
        }
    }

    /// `read` has the block's rows, in the source or in a pile.
    ///
    /// # Safety
    /// The band must lie within the buffers, no other thread may be given it, and its columns must
    /// be the listed ones.
    unsafe fn copy(&mut self, band: &Band, block: Range<usize>, read: Strip, mut later: Prefetch) {
        let (kernels, width, target) = (self.job.kernels, self.job.nest.run(), band.corner.target);
        let is_whole_lines = self.banding.are_in_step
            && (target.addr() | (band.rows.len() * width)).is_multiple_of(LINE);
        let whole = Strip { columns: &self.columns[block.clone()], ..read };
        // SAFETY: the block is the band's. If columns are in step and one is whole lines, all are.
        unsafe {
            match self.banding.writes {
                Writes::Cached => (kernels.strip)(whole, target, &later),
                Writes::Direct | Writes::Piled if is_whole_lines => {
                    (kernels.stream_strip)(whole, target, &later)
                }
                Writes::Lines => {
                    let wide = self.job.wide.expect("only wide kernels write lines");
                    let kernel = if !self.job.stream {
                        wide.lines
                    } else if is_whole_lines {
                        wide.stream_lines
                    } else {
                        self.ask_for_odd_ends(band, block.clone());
                        self.scratch.first_carry = self.first_carry(band, block.start);
                        wide.turn_lines
                    };
                    kernel(whole, target, &mut self.scratch, &later);
                }
                Writes::Runs => {
                    self.ask_for_odd_ends(band, block.clone());
                    let (base, readable) = (whole.source, self.job.readable);
                    let runs = Runs { base, offsets: &band.rows, bytes: width, readable };
                    (kernels.stream)(&runs, self.written(band, block, width), &later);
                }
                Writes::Direct | Writes::Staged | Writes::Piled => {
                    self.ask_for_odd_ends(band, block.clone());
                    let (pitch, fewest) = (self.slots[1] as usize, LINE.div_ceil(read.width));
                    let staged = self.stage.run(band.rows.len() * width);
                    let strips = Cut::new(block.len(), 0, self.banding.strip, fewest);
                    for part in (0..strips.count).map(|index| strips.part(index)) {
                        let mut share = later.share(part.len(), block.len() - part.start);
                        let source = read.source.wrapping_add(part.start * read.width);
                        // A slot has room for the longest band, in whole lines.
                        let strip = Strip { source, columns: &self.slots[..part.len()], ..read };
                        (kernels.strip)(strip, self.stage.start, &share.share(3, 4));
                        let part = block.start + part.start..block.start + part.end;
                        (kernels.stream_staged)(&staged, self.written(band, part, pitch), &share);
                    }
                }
            }
        }
    }

    /// The line in which a column starts is written through the cache, and so must first be read.
    fn ask_for_odd_ends(&self, band: &Band, block: Range<usize>) {
        if band.is_top && self.banding.sequel.is_none() {
            for column in block {
                let target = band.corner.target.wrapping_offset(self.columns[column]);
                match self.banding.writes {
                    Writes::Lines => self.scratch.prepare_for(column, target),
                    _ => self.carries[column].prepare_for(target),
                }
            }
        }
    }

    fn first_carry(&self, band: &Band, column: usize) -> usize {
        self.banding.sequel.map_or(column, |later| (band.columns.start + column) % later)
    }

    /// Where some columns of a band go, from runs that are `pitch` apart.
    fn written(&mut self, band: &Band, part: Range<usize>, pitch: usize) -> Columns<'_> {
        let first_carry = self.first_carry(band, part.start);
        let (offsets, carries) = (&self.columns[part], &mut self.carries[..]);
        Columns { target: band.corner.target, offsets, pitch, carries, first_carry }
    }
}
