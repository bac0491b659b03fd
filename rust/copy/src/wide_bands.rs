//! Cuts a sheet into bands for registers of a whole line, which can write columns that lie anyhow.

use crate::bands::{Banding, Writes, band_length, first_row_on_a_line, sets};
use crate::cut::Cut;
use crate::job::Job;
use crate::kernels::{LINE, VECTOR};
use crate::sheet::Sheet;
use crate::simplify::{SOURCE, TARGET};
use crate::tuning::{
    ALL_ENDS, FEW_ROWS, SETS, SHORT, STRETCH, Tuning, WAYS, WIDE_WRITTEN_SETS, WRAPPED_STEPS,
};

/// None if the job has no such registers, or they would not help. The sheet is a line or more each way.
pub(crate) fn banding(job: &Job, sheet: &Sheet, tuning: &Tuning) -> Option<Banding> {
    let (nest, width, cache) = (job.nest, job.nest.run(), tuning.tile_bytes);
    if job.wide.is_none() || !VECTOR.is_multiple_of(width) {
        return None;
    }
    let [rows, mut columns] = [&sheet.rows, &sheet.columns].map(|loops| nest.volume(loops));
    // Whole vectors need no shuffle, so they gain only from how long rows are read from memory.
    if width == VECTOR && !(job.stream && columns * width > STRETCH) {
        return None;
    }
    let (line, sequel) = (LINE / width, sheet.sequel(nest));
    let (mut lead, mut wrap, next) = (first_row_on_a_line(job, sheet), 0, 1 + sheet.rows.len());
    if let Some((gap @ 1.., later)) = lead.zip(sequel)
        && sheet.columns.last() == Some(&next)
        && columns / later >= WRAPPED_STEPS.min(cache / LINE).max(2 * line)
    {
        (wrap, lead, columns) = (gap, Some(0), columns - later);
    }
    let has_odd_ends = lead != Some(0) || !rows.is_multiple_of(line);
    if job.stream && has_odd_ends && rows * width <= ALL_ENDS {
        return None;
    }

    let rows_collide = sets(nest, &sheet.rows, SOURCE, SETS) < WAYS.min(rows / 2);
    let columns_collide = sets(nest, &sheet.columns, TARGET, SETS) < WIDE_WRITTEN_SETS.min(columns);
    // The lines that a band gives each column. Few rows are read fastest, most of all if they collide.
    let lines = match (job.stream, lead.is_some()) {
        (true, true) if !columns_collide => 1,
        _ if rows_collide => 2,
        (true, _) => 4,
        (false, _) => 8,
    };
    let length = band_length(job, rows, columns, tuning);
    // A small band would cost more to place than to copy, so one of short rows is taller.
    let height =
        (lines * line).max(FEW_ROWS).max(cache / 6 / (length * width)).next_multiple_of(line);
    let sequel = sequel.filter(|&later| later < length);
    // Short columns that go on from each other are best written whole: their odd ends then cost
    // nothing, and neighbouring lines are not left for a much later band.
    let short = match (has_odd_ends, rows_collide) {
        (true, false) => SHORT,
        (true, true) => SHORT / 2,
        (false, _) if columns > length => STRETCH,
        (false, _) => 0,
    };
    let is_whole = rows <= height * 3 / 2 || (sequel.is_some() && rows * width <= short);
    let (first, height) = if is_whole { (0, rows) } else { (lead.unwrap_or(0), height) };
    // Rows that collide are asked for and read in longer stretches, which fall in more sets.
    let (across, stacked) = if rows_collide { (8, cache / 6) } else { (2, cache / 24) };
    let block = (across * line).max(cache / 3 / (height * width));
    // Rows that lie end to end are asked for in that order, a band at a time.
    let is_one_stretch = nest.loops[sheet.rows[0]].continues(SOURCE, columns * width)
        && columns <= length
        && height * columns * width <= 2 * cache;
    let block = if is_one_stretch { length } else { block };
    let is_abreast = !rows_collide && !is_one_stretch && columns * width > 2 * SHORT;

    let mut sheet = sheet.clone();
    sheet.rows.extend((wrap > 0).then_some(next));
    Some(Banding {
        sheet,
        writes: Writes::Lines,
        rows: Cut::new(rows, first, height, line),
        columns: Cut::new(columns, 0, length, line),
        line,
        block: length.div_ceil((length / block).max(1)).next_multiple_of(line),
        strip: (stacked / (height * LINE)).max(1) * line,
        sequel: sequel.filter(|_| is_whole),
        fetched_abreast: if is_abreast { usize::MAX } else { 1 },
        are_in_step: lead.is_some(),
        wrap,
    })
}
