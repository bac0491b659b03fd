//! Runs a job band by band.

use std::ops::Range;

use crate::bands::{Banding, Cut, Route};
use crate::job::{Buffers, Job, STAGE};
use crate::kernels::{Ahead, Carry, Columns, LINE, Line, Prefetch, Runs, Strip};
use crate::sheet::Joined;
use crate::simplify::{SOURCE, Side, TARGET};
use crate::threads::{Threads, share};
use crate::tuning::Tuning;

/// How far ahead the source is asked for: what memory delivers while it answers a few requests.
const LOOKAHEAD: usize = 8 << 10;
const SHORT_ROW: usize = 8 * LINE;

/// # Safety
/// The nest must fit the buffers, and write no byte twice. `banding` must be the job's.
pub(crate) unsafe fn copy(job: &Job, banding: &Banding, tuning: &Tuning, threads: Threads) {
    let (nest, Banding { sheet, rows, columns, .. }) = (&job.nest, banding);
    let bands = rows.count * columns.count * nest.volume(&sheet.outer) * nest.group_count();
    share(bands, nest.bytes(), tuning, threads, |claims| {
        STAGE.with_borrow_mut(|stage| {
            let (mut worker, mut numbers) = (Worker::new(job, banding, stage), claims.flatten());
            let mut next = numbers.next().map(|number| worker.band(number, Vec::new()));
            let mut spare = Vec::new();
            while let Some(band) = next {
                next = numbers.next().map(|number| worker.band(number, spare));
                // SAFETY: the caller vouches for the nest, and each band falls to one thread.
                unsafe { worker.copy(&band, next.as_ref().unwrap_or(&band)) };
                spare = band.offsets;
            }
            // SAFETY: the target is still the job's.
            unsafe { worker.carry.flush() };
        });
        (job.kernels.fence)();
    });
}

struct Band {
    /// Its first column in the source, before a row's offset is added, and its first row in the
    /// target, before a column's is.
    corner: Buffers,
    group: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    /// The offsets of its rows, and of those of the overhang.
    offsets: Vec<isize>,
}

/// One thread's part in a job.
struct Worker<'a> {
    job: &'a Job<'a>,
    banding: &'a Banding,
    /// The offsets of the columns of the last band, and its group and first column.
    columns: Vec<isize>,
    listed: Option<(usize, usize)>,
    stage: &'a mut [Line],
    /// Where each column of a strip is in the stage.
    slots: Vec<isize>,
    carry: Carry,
    /// The offsets of the lines of the next band, if its rows are short.
    lines: Vec<isize>,
}

impl<'a> Worker<'a> {
    fn new(job: &'a Job, banding: &'a Banding, stage: &'a mut Vec<Line>) -> Self {
        // An odd number of lines apart, the columns fall in all sets of the cache.
        let lines = (banding.rows.longest() * job.nest.run()).div_ceil(LINE) | 1;
        let count = if banding.route == Route::Cached { 0 } else { banding.strip + banding.line };
        stage.resize(stage.len().max(count * lines), Line::ZERO);
        let slots = (0..count).map(|column| (column * lines * LINE) as isize).collect();
        Self {
            job,
            banding,
            columns: Vec::new(),
            listed: None,
            stage,
            slots,
            carry: Carry::EMPTY,
            lines: Vec::new(),
        }
    }

    fn joined(&self, loops: &'a [usize], side: Side, group: usize) -> Joined<'a> {
        Joined { nest: &self.job.nest, loops, side, group: self.job.nest.group(group) }
    }

    /// Bands are numbered down the columns first, so that the next one writes to the same pages.
    fn band(&self, number: usize, mut offsets: Vec<isize>) -> Band {
        let Job { nest, buffers: Buffers { source, target }, .. } = self.job;
        let Banding { sheet, rows: down, columns: across, overhang, .. } = self.banding;
        let (rows, number) = (down.part(number % down.count), number / down.count);
        let (columns, number) = (across.part(number % across.count), number / across.count);
        let steps = nest.volume(&sheet.outer);
        let group = number / steps;
        let origin = |side, first: usize| {
            self.joined(&sheet.outer, side, group).offset(number % steps)
                + (first * nest.run()) as isize
        };
        let corner = Buffers {
            source: source.wrapping_offset(origin(SOURCE, columns.start)),
            target: target.wrapping_offset(origin(TARGET, rows.start)),
        };
        let read = rows.start..down.size.min(rows.end + overhang);
        self.joined(&sheet.rows, SOURCE, group).list(read, &mut offsets);
        Band { corner, group, rows, columns, offsets }
    }

    /// # Safety
    /// The band must lie within the buffers, and no other thread may be given it.
    unsafe fn copy(&mut self, band: &Band, next: &Band) {
        let Banding { ref sheet, route, line, strip, .. } = *self.banding;
        let (kernels, width, target) = (self.job.kernels, self.job.nest.run(), band.corner.target);
        let wanted = Some((band.group, band.columns.start));
        if std::mem::replace(&mut self.listed, wanted) != wanted {
            let columns = self.joined(&sheet.columns, TARGET, band.group);
            columns.list(band.columns.clone(), &mut self.columns);
        }
        let count = band.columns.len();
        if route == Route::Cached {
            // SAFETY: the strip is the band.
            return unsafe {
                (kernels.strip)(strip_of(band, &self.columns, 0..count, width), target, None)
            };
        }
        let lead =
            LOOKAHEAD.div_ceil(band.offsets.len() * width).next_multiple_of(strip).min(count);
        let ahead = |column: usize| {
            let (later, column) = match (column + lead).checked_sub(count) {
                None => (band, column + lead),
                Some(column) => (next, column / strip * strip),
            };
            Ahead { source: later.corner.source.wrapping_add(column * width), rows: &later.offsets }
        };
        if route == Route::Direct
            && (target.addr() | (band.rows.len() * width)).is_multiple_of(LINE)
        {
            if count * width <= SHORT_ROW {
                // SAFETY: the band's first column is whole lines, and so all are.
                return unsafe { self.stream_short_rows(band, next) };
            }
            // From this column on, what lies ahead is the next band.
            let turn = if count >= lead + line { count - lead } else { 0 };
            for part in [0..turn, turn..count].into_iter().filter(|part| !part.is_empty()) {
                let ahead = Some(ahead(part.start));
                // SAFETY: the strip is the band's. Its first column is whole lines, and so all are.
                unsafe {
                    (kernels.stream_strip)(
                        strip_of(band, &self.columns, part, width),
                        target,
                        ahead,
                    )
                };
            }
            return;
        }
        let strips = Cut::new(count, 0, strip, line);
        for part in (0..strips.count).map(|index| strips.part(index)) {
            // SAFETY: the strip is the band's.
            unsafe { self.stage_and_stream(band, part.clone(), ahead(part.start)) };
        }
    }

    /// Short rows mostly lie side by side, so the next band is best asked for row by row.
    ///
    /// # Safety
    /// As for `copy`, and each column of the band must be whole lines.
    unsafe fn stream_short_rows(&mut self, band: &Band, next: &Band) {
        let (width, line) = (self.job.nest.run(), self.banding.line);
        let strips = band.columns.len().div_ceil(line);
        self.lines.resize(strips * next.offsets.len(), 0);
        for (lines, &row) in self.lines.chunks_exact_mut(strips).zip(&next.offsets) {
            lines.iter_mut().zip((row..).step_by(LINE)).for_each(|(line, at)| *line = at);
        }
        for (index, rows) in self.lines.chunks(next.offsets.len()).enumerate() {
            let first = (index * line).min(band.columns.len() - line);
            let strip = strip_of(band, &self.columns, first..first + line, width);
            let ahead = Some(Ahead { source: next.corner.source, rows });
            // SAFETY: the strip is the band's, for which the caller vouches.
            unsafe { (self.job.kernels.stream_strip)(strip, band.corner.target, ahead) };
        }
    }

    /// # Safety
    /// As for `copy`, and `part` must be one of the band's strips.
    unsafe fn stage_and_stream(&mut self, band: &Band, part: Range<usize>, ahead: Ahead) {
        let (kernels, width) = (self.job.kernels, self.job.nest.run());
        let (stage, slots) = (self.stage.as_mut_ptr().cast::<u8>(), &self.slots[..part.len()]);
        let read = strip_of(band, &self.columns, part, width);
        let staged = Runs { base: stage, offsets: slots, bytes: band.rows.len() * width };
        let written = Columns {
            target: band.corner.target,
            offsets: read.columns,
            is_top: band.rows.start == 0,
            is_bottom: band.rows.end == self.banding.rows.size,
        };
        debug_assert!(band.offsets.len() <= self.banding.rows.longest());
        let by_rows = self.banding.route == Route::StagedByRows;
        // The line in which a row starts came with the strip before it.
        let later = Runs {
            base: ahead.source.wrapping_add(LINE - 1),
            offsets: ahead.rows,
            bytes: self.banding.strip * width - (LINE - 1),
        };
        // SAFETY: a slot has room for the longest band and its overhang. The overhang has the bytes
        // that finish each column's line, and where there is none, bands meet where lines do.
        unsafe {
            (kernels.strip)(Strip { columns: slots, ..read }, stage, (!by_rows).then_some(ahead));
            (kernels.stream_columns)(
                staged,
                written,
                &mut self.carry,
                &mut Prefetch::new(later, by_rows),
            );
        }
    }
}

/// Some columns of a band, whose offsets are all in `columns`.
fn strip_of<'a>(
    band: &'a Band,
    columns: &'a [isize],
    part: Range<usize>,
    width: usize,
) -> Strip<'a> {
    let source = band.corner.source.wrapping_add(part.start * width);
    Strip { source, rows: &band.offsets, columns: &columns[part], width }
}
