//! Cuts a sheet into *bands* of rows, and chooses how they reach the target.
//!
//! Memory needs long reads in few places, but takes whole lines anywhere if they are written past
//! the cache. So the best band is one line high, and goes from the registers straight to the target.
//! That takes columns that all start a line at the same row, and that fall in many sets of the
//! cache. Other bands are taller, and go through a stage in *strips* of a few columns.

use std::ops::Range;

use crate::job::Job;
use crate::kernels::{LINE, VECTOR};
use crate::sheet::{Joined, Sheet};
use crate::simplify::{Nest, SOURCE, Side, TARGET};
use crate::tuning::Tuning;

/// Runs of this length stream well as they are, and those of over half of it copy well in cache.
const LONG_RUN: usize = 8 * LINE;
/// A band has at most this many columns, so that the TLB keeps the page of each for the next band.
const MAX_COLUMNS: usize = 1024;
const MAX_STAGED_ROWS: usize = 512;
/// Reads or writes of single lines wait for each other unless they fall in this many sets.
const READ_SETS: usize = 8;
const WRITTEN_SETS: usize = 16;
/// A strip that is fetched row by row is this wide.
const FETCHED_ROW: usize = 4 * LINE;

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

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    /// From the registers to the target, through the cache.
    Cached,
    /// The same past the cache. Only a band with the odd end of its columns is staged.
    Direct,
    /// Staged, while the transposing kernel asks for a later strip a line of each row at a time.
    Staged,
    /// Staged, and a later strip is asked for row by row while this one is written.
    StagedByRows,
}

/// Every band, and every strip, is a line or more each way.
pub(crate) struct Banding {
    pub sheet: Sheet,
    pub route: Route,
    pub rows: Cut,
    pub columns: Cut,
    /// The fewest elements that are a line or more.
    pub line: usize,
    /// The columns of a strip.
    pub strip: usize,
    /// The rows past its own that a band reads, to finish the last line of each column.
    pub overhang: usize,
}

impl Banding {
    /// None if tiles suit the job better.
    pub fn new(job: &Job, tuning: &Tuning) -> Option<Self> {
        let (nest, width, cache) = (&job.nest, job.nest.run(), tuning.tile_bytes);
        let long_run = if job.stream { LONG_RUN } else { LONG_RUN / 2 + 1 };
        if width >= long_run || (width < VECTOR && !width.is_power_of_two()) {
            return None;
        }
        let sheet = Sheet::of(nest)?;
        let [rows, columns] = [&sheet.rows, &sheet.columns].map(|loops| nest.volume(loops));
        let shorter = rows.min(columns) * width;
        if shorter < LINE || rows * columns * width < cache / 16 {
            return None;
        }
        let line = LINE.div_ceil(width);
        // The fewest elements that are whole lines.
        let period = LINE >> width.trailing_zeros().min(LINE.ilog2());
        let lead = first_row_on_a_line(job, &sheet, period);
        // A stage of 16 columns this long fills half of the first cache.
        let staged = cache / 32;
        // A small band would cost more to place than to copy, so one of short rows is taller.
        let least_lines = cache / 4 / (columns * LINE);
        let has_odd_ends = lead != Some(0) || !rows.is_multiple_of(period);
        let route = if !job.stream {
            Route::Cached
        } else if width > VECTOR {
            Route::StagedByRows
        } else if lead.is_some()
            && (!has_odd_ends || rows * width >= staged)
            && sets(nest, &sheet.columns, TARGET) * least_lines.clamp(1, 2) >= WRITTEN_SETS
        {
            Route::Direct
        } else if sets(nest, &sheet.rows, SOURCE) >= READ_SETS.min(rows) {
            Route::Staged
        } else {
            Route::StagedByRows
        };
        let is_staged = matches!(route, Route::Staged | Route::StagedByRows);
        // Tiles join short rows or columns that lie side by side, which strips cannot.
        if is_staged && shorter < if width < VECTOR { staged } else { staged / 4 } {
            return None;
        }

        let strip =
            if route == Route::StagedByRows { FETCHED_ROW.div_ceil(width).max(line) } else { line };
        let longest = (cache / 8 / width).clamp(line, MAX_COLUMNS);
        let length = columns.div_ceil(columns.div_ceil(longest)).next_multiple_of(strip);
        let height = match route {
            Route::Cached => (4 * line).max(16),
            Route::Direct => line,
            _ if width <= VECTOR => (staged / width).min(MAX_STAGED_ROWS),
            _ => (staged / 2 / width).max(16),
        };
        // A small band would cost more to place than to copy.
        let height = height.max(cache / 4 / (length * width)).max(1).next_multiple_of(line);
        let height = if is_staged && rows <= height * 3 / 2 { rows } else { height };
        let overhang = if job.stream && lead.is_none() { line } else { 0 };
        let height = if lead.is_some() { height.next_multiple_of(period) } else { height };
        Some(Self {
            sheet,
            route,
            rows: Cut::new(rows, lead.unwrap_or(0), height, line + overhang),
            columns: Cut::new(columns, 0, length, line),
            line,
            strip,
            overhang,
        })
    }
}

/// The first row that starts a line of the target, if it does so in every column.
fn first_row_on_a_line(job: &Job, sheet: &Sheet, period: usize) -> Option<usize> {
    let (start, mut others) =
        (job.buffers.target.addr(), job.nest.loops[1 + sheet.rows.len()..].iter());
    let are_in_step = others.all(|each| each.strides[TARGET].unsigned_abs().is_multiple_of(LINE));
    (0..period).find(|row| are_in_step && (start + row * job.nest.run()).is_multiple_of(LINE))
}

/// In how many of the 64 sets of a first cache the first 64 steps of `loops` fall.
fn sets(nest: &Nest, loops: &[usize], side: Side) -> usize {
    let joined = Joined { nest, loops, side, group: nest.group(0) };
    let set = |step| 1u64 << (joined.offset(step) as usize / LINE % 64);
    (0..nest.volume(loops).min(64)).map(set).fold(0, |all, set| all | set).count_ones() as usize
}
