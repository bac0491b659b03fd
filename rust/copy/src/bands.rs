//! Cuts a sheet into *bands* of rows, and chooses how they reach the target.
//!
//! Memory gives its best to reads that go on in few places, so a band is as low as its writes allow.
//! It takes whole lines anywhere if they are written past the cache, but a line waits for one
//! shortly before it that falls in the same set of the cache. So the fewer sets a band's columns
//! fall in, the more lines each needs.
//!
//! A band is moved in *blocks* of columns, each while the next is asked for, or by way of a `pile`. If
//! its columns do not all start a line at the same row, a block goes through a stage in *strips*.

use crate::cut::Cut;
use crate::job::Job;
use crate::kernels::{LINE, VECTOR};
use crate::sheet::{Joined, Sheet};
use crate::simplify::{Nest, SOURCE, Side, TARGET};
use crate::tuning::{
    FEW_ROWS, LONGEST_BANDED_RUN, MAX_COLUMNS, PAGE, PILE_FACTOR, ROWS_ABREAST, SETS, SHORT,
    STRETCH, Tuning, WAYS, WRITTEN_SETS,
};
use crate::wide_bands;

/// How a band reaches the target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writes {
    /// From the registers to the target, through the cache.
    Cached,
    /// The same past the cache. Only a band with the odd end of its columns is staged.
    Direct,
    /// Put in order in a stage, a strip at a time, and streamed from there.
    Staged,
    /// First read into a pile, a few rows at a time, and then written directly or through a stage.
    Piled,
    /// Elements of a line or more are streamed as they are, column by column.
    Runs,
    /// From registers of a whole line to the target, however its columns lie.
    Lines,
}

/// Every band, block and strip is a line or more each way.
pub(crate) struct Banding {
    pub sheet: Sheet,
    pub writes: Writes,
    pub rows: Cut,
    pub columns: Cut,
    /// The fewest elements that are a line or more.
    pub line: usize,
    /// The columns of a block, and of a strip.
    pub block: usize,
    pub strip: usize,
    /// If bands have all the rows: how many columns later the target goes on where one ends.
    pub sequel: Option<usize>,
    /// A block is prefetched a line from each of this many rows at a time, or with 0 not at all.
    pub fetched_abreast: usize,
    /// Whether all columns start a line of the target at the same row.
    pub are_in_step: bool,
    /// Each column starts this many rows late, and takes as many from its sequel. The sheet's rows then
    /// end with the loop that leads there, whose first and last steps are left over.
    pub wrap: usize,
}

impl Banding {
    /// None if tiles suit the job better.
    pub fn new(job: &Job, tuning: &Tuning) -> Option<Self> {
        let (nest, width, cache) = (job.nest, job.nest.run(), tuning.tile_bytes);
        if width > LONGEST_BANDED_RUN[usize::from(job.stream)] {
            return None;
        }
        let sheet = Sheet::of(nest)?;
        let [rows, columns] = [&sheet.rows, &sheet.columns].map(|loops| nest.volume(loops));
        if rows.min(columns) * width < LINE || rows * columns * width < cache / 16 {
            return None;
        }
        if let Some(banding) = wide_bands::banding(job, &sheet, tuning) {
            return Some(banding);
        }
        let (line, length) = (LINE.div_ceil(width), band_length(job, rows, columns, tuning));
        // A small band would cost more to place than to copy, so one of short rows is taller.
        let raised =
            |height: usize| height.max(cache / 4 / (length * width)).next_multiple_of(line);
        let lead = first_row_on_a_line(job, &sheet);
        let cached = Self {
            sheet,
            writes: Writes::Cached,
            rows: Cut::new(rows, lead.unwrap_or(0), raised((4 * line).max(FEW_ROWS)), line),
            columns: Cut::new(columns, 0, length, line),
            line,
            block: length,
            strip: length,
            sequel: None,
            fetched_abreast: 1,
            are_in_step: lead.is_some(),
            wrap: 0,
        };
        if !job.stream {
            return (width >= VECTOR || width.is_power_of_two()).then_some(cached);
        }

        let written_sets = |count| sets(nest, &cached.sheet.columns, TARGET, count);
        let has_odd_ends = lead != Some(0) || !rows.is_multiple_of(line);
        let (column, row) = (rows * width, columns * width);
        let is_short = has_odd_ends && column <= SHORT;
        // The columns that are written in turn before any gets its next line need a set each.
        let abreast = if width < VECTOR { VECTOR / width } else { FEW_ROWS }.min(columns);
        let may_be_direct = lead.is_some() && !is_short && written_sets(abreast) == abreast;
        let direct = line * direct_lines(written_sets(SETS), width);
        // Short rows that lie end to end are read well by any band, as one stretch.
        let are_joined = row < PAGE && nest.loops[cached.sheet.rows[0]].continues(SOURCE, row);
        let fit_in_cache = 2 * direct <= WAYS * sets(nest, &cached.sheet.rows, SOURCE, SETS);
        let is_read_well = direct == line || are_joined || (row > SHORT && fit_in_cache);
        let has_lanes = width < VECTOR && width.is_power_of_two();
        let (writes, height) = if width >= LINE {
            (Writes::Runs, STRETCH.div_ceil(width))
        } else if may_be_direct && (is_read_well || !has_lanes || row <= STRETCH / 2) {
            (Writes::Direct, direct)
        } else if column.min(row) <= STRETCH / 2 || (column <= STRETCH && !has_lanes) {
            // Tiles join such short sides for less, since all of them follow one recipe.
            return None;
        } else if has_lanes {
            (Writes::Piled, if are_joined || width < 4 { STRETCH } else { 2 * STRETCH } / width)
        } else if written_sets(SETS) * STRETCH < WRITTEN_SETS * LINE {
            (Writes::Staged, (2 * STRETCH).div_ceil(width))
        } else {
            (Writes::Staged, if width < 8 { STRETCH.div_ceil(width) } else { FEW_ROWS })
        };
        let is_piled = writes == Writes::Piled;
        // A pile of narrow elements gains more from long rows than it loses to the TLB.
        let length = if is_piled && width < 4 { columns.min(length * 4 / width) } else { length };
        let sequel = cached.sheet.sequel(nest).filter(|&later| later < length);
        let is_whole = writes != Writes::Direct
            && (rows <= raised(height) * 3 / 2 || (is_short && sequel.is_some()));
        let (lead, height) = if is_whole { (0, rows) } else { (lead.unwrap_or(0), raised(height)) };

        let (fetched_abreast, block_bytes) = match height {
            // The CPU follows the long stretches that a pile reads by itself.
            _ if is_piled => (are_joined.into(), PILE_FACTOR * cache),
            _ if width >= LINE => (1, cache / 4),
            _ if row <= SHORT => (1, 2 * cache),
            ..=FEW_ROWS => (height, cache / 8),
            // The CPU cannot follow all rows of a tall band, so each gets a long stretch in its turn.
            _ => (ROWS_ABREAST, 2 * cache),
        };
        let block = (block_bytes / height).max(STRETCH).div_ceil(width);
        // The last column of an odd width is moved more slowly, so its strips have many.
        let fewest = if width.is_power_of_two() { 1 } else { 16 };
        let strip = (cache / 16 / (height * width)).max(fewest);
        Some(Self {
            writes,
            rows: Cut::new(rows, lead, height, line),
            columns: Cut::new(columns, 0, length, line),
            block: length.div_ceil((length / block).max(1)).next_multiple_of(line),
            strip: strip.next_multiple_of(if is_piled { ROWS_ABREAST } else { line }),
            sequel: sequel.filter(|_| is_whole),
            fetched_abreast,
            ..cached
        })
    }

    pub fn count(&self, nest: &Nest) -> usize {
        self.rows.count * self.columns.count * nest.volume(&self.sheet.outer) * nest.group_count()
    }
}

/// The columns of a band. Within the cache they are fewer, so that threads share out whole columns, and
/// no line of the target passes between them.
pub(crate) fn band_length(job: &Job, rows: usize, columns: usize, tuning: &Tuning) -> usize {
    let (width, line) = (job.nest.run(), LINE.div_ceil(job.nest.run()));
    let share = (tuning.thread_bytes / 2 / (rows * width)).max(4 * line);
    let most = if job.stream { MAX_COLUMNS } else { MAX_COLUMNS.min(share) };
    columns.div_ceil(columns.div_ceil(most)).next_multiple_of(line)
}

/// The lines that each column gets from a direct band. Since more rows are read more slowly, it
/// makes do with half of `WRITTEN_SETS` once it has more than one.
fn direct_lines(sets: usize, width: usize) -> usize {
    if sets >= WRITTEN_SETS || width < 4 { 1 } else { (WRITTEN_SETS / 2).div_ceil(sets).max(2) }
}

/// The first row that starts a line of the target, if registers can make whole lines of the
/// elements, and it does so in every column.
pub(crate) fn first_row_on_a_line(job: &Job, sheet: &Sheet) -> Option<usize> {
    let (gap, width) = (job.buffers.target.addr().wrapping_neg() % LINE, job.nest.run());
    let mut others = job.nest.loops[1 + sheet.rows.len()..].iter();
    let are_in_step = others.all(|axis| axis.strides[TARGET].unsigned_abs().is_multiple_of(LINE));
    (are_in_step && VECTOR.is_multiple_of(width) && gap.is_multiple_of(width)).then(|| gap / width)
}

/// In how many of the sets of a first cache the first `count` steps of `loops` fall.
pub(crate) fn sets(nest: &Nest, loops: &[usize], side: Side, count: usize) -> usize {
    let (joined, mut offsets) = (Joined { nest, loops, side, group: nest.group(0) }, Vec::new());
    joined.list(0..nest.volume(loops).min(count), &mut offsets);
    let set = |&offset: &isize| 1u64 << (offset as usize / LINE % SETS);
    offsets.iter().map(set).fold(0, |all, set| all | set).count_ones() as usize
}
