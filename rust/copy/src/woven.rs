//! Runs a job that has one long loop, and little else, as a short pattern of lines that repeats.
//!
//! That is the shape of a shuffle among few replicas, whatever the width of its runs. The loops within the
//! long one make a contiguous *step* of the target. Those round it make a few *strands*, each of which
//! may start anywhere in a line.

use std::sync::{Arc, OnceLock};

use crate::cut::Cut;
use crate::job::Job;
use crate::kernels::{
    ABREAST, LINE, Line, Pattern, VECTOR, WideKernels, Window, Woven, list_lines,
};
use crate::simplify::{Nest, PerLoop, SOURCE, Side, TARGET};
use crate::threads::{Threads, share};
use crate::tuning::{LEAD, LONGEST_WOVEN_RUN, MAX_STRANDS, MAX_WINDOWS, MAX_WOVEN_ROWS, Tuning};
use crate::untiled;

pub(crate) struct Weaving {
    kernels: &'static WideKernels,
    /// The long loop.
    long: usize,
    pattern: Pattern,
    /// The steps in one repeat.
    period: usize,
    /// The first of them is left over, since its windows may start before the source.
    repeats: usize,
}

/// The weaving of a nest's first job, and all else that it followed from. A loop makes the same call
/// again, and then every thread finds the table in its own cache.
#[derive(Default)]
pub(crate) struct FirstWeaving(OnceLock<([usize; 6], Option<Arc<Weaving>>)>);

impl FirstWeaving {
    /// Returns the job's weaving, if it has one. The nest must be the same in each call.
    pub fn get(&self, job: &Job, tuning: &Tuning) -> Option<Arc<Weaving>> {
        let setting = [
            std::ptr::from_ref(job.wide?).addr(),
            job.buffers.source.addr() % LINE,
            job.buffers.target.addr() % LINE,
            job.readable_ahead(),
            usize::from(job.stream),
            tuning.tile_bytes,
        ];
        let new = || Weaving::new(job, tuning).map(Arc::new);
        let (first, kept) = self.0.get_or_init(|| (setting, new()));
        if *first == setting { kept.clone() } else { new() }
    }
}

impl Weaving {
    /// None if another route suits the job better.
    fn new(job: &Job, tuning: &Tuning) -> Option<Self> {
        let (kernels, nest, width) = (job.wide?, job.nest, job.nest.run());
        let (long, rows) = long_loop(job)?;
        let [read, written] = nest.loops[long].strides.map(isize::unsigned_abs);
        // A period is whole lines on both sides.
        let period = LINE >> (read | written).trailing_zeros().min(LINE.ilog2());
        let bytes = nest.bytes() / nest.loops[long].size * period;
        // The table must stay in the first cache, and each piece of it be repaid by many bytes.
        let most = if job.stream { tuning.tile_bytes } else { tuning.tile_bytes / 4 };
        let is_repaid = bytes / width.min(8) * (tuning.tile_bytes / 48) <= nest.bytes();
        if bytes > most.max(16 * LINE) || !is_repaid {
            return None;
        }
        let mut pattern = pattern(job, long, [period * read, period * written])?;
        if job.stream {
            let stretch = ABREAST * period * read;
            let ahead = (LEAD.div_ceil(ABREAST * bytes) * stretch) as isize;
            let starts: Vec<_> =
                offsets(nest, &rows, SOURCE).iter().map(|row| row + ahead).collect();
            list_lines(&starts, stretch, usize::MAX, false, &mut pattern.fetched);
        }

        // A window reaches past the bytes that it is read for, and a strand's lines start up to one late.
        let reach = pattern.windows.iter().map(|window| window.offset + LINE as isize).max()?;
        let repeats = (job.readable_ahead().checked_add_signed(-reach)? / pattern.period[SOURCE]
            + 1)
        .min((nest.loops[long].size * written).saturating_sub(LINE - 1) / pattern.period[TARGET]);
        (repeats > ABREAST).then_some(Self { kernels, long, pattern, period, repeats })
    }

    /// # Safety
    /// The nest must fit the buffers, and write no byte twice. This must be the job's weaving.
    pub unsafe fn copy(&self, job: &Job, tuning: &Tuning, threads: Threads) {
        let (pattern, loops) = (&self.pattern, &job.nest.loops);
        let long = loops[self.long];
        let head = self.period + (LINE - 1).div_ceil(long.strides[TARGET] as usize);
        // SAFETY: these are steps of the long loop. They are done before any thread writes next to them.
        unsafe {
            untiled::copy_steps(job, loops, self.long, 0..head);
            untiled::copy_steps(job, loops, self.long, self.repeats * self.period..long.size);
        }
        let repeats =
            tuning.tile_bytes.div_ceil(pattern.lines.len() * LINE).next_multiple_of(ABREAST);
        let tasks = Cut::new(self.repeats - 1, 0, repeats.max(ABREAST), ABREAST);
        let weave = self.kernels.weave[usize::from(job.stream)];
        share(tasks.count, job.nest.bytes(), tuning, threads, |claims| {
            let buffers = &job.buffers;
            for claim in claims {
                let repeats = tasks.part(claim.start).start..tasks.part(claim.end - 1).end;
                let [read, written] = pattern.period.map(|bytes| (1 + repeats.start) * bytes);
                let (from, to) =
                    (buffers.source.wrapping_add(read), buffers.target.wrapping_add(written));
                // SAFETY: these repeats lie within the buffers, and each falls to one thread.
                unsafe { weave(pattern, from, to, repeats.len()) };
            }
            (job.kernels.fence)();
        });
    }
}

/// The long loop, if the job has the shape for weaving, and the loops that the source has round it: its rows.
fn long_loop(job: &Job) -> Option<(usize, PerLoop)> {
    let (nest, loops, width) = (job.nest, &job.nest.loops, job.nest.run());
    let longest = LONGEST_WOVEN_RUN[usize::from(job.stream)];
    if width > longest || loops.iter().any(|axis| axis.by_member.is_some()) {
        return None;
    }
    let long = (1..loops.len()).max_by_key(|&index| loops[index].size)?;
    let step = (1..=long).try_fold(width, |bytes, index| {
        loops[index].continues(TARGET, bytes).then(|| bytes * loops[index].size)
    })?;
    let read = usize::try_from(loops[long].strides[SOURCE]).ok().filter(|&read| read > 0)?;
    let is_row = |&index: &usize| loops[index].strides[SOURCE].unsigned_abs() >= read;
    let (rows, within): (PerLoop, PerLoop) =
        (1..loops.len()).filter(|&index| index != long).partition(is_row);
    let (count, is_dense) = (nest.volume(&rows), read <= 2 * width * nest.volume(&within));
    let makes_squares = VECTOR.is_multiple_of(width) && count >= (LINE / width).max(8);
    let is_few = count <= MAX_WOVEN_ROWS && nest.bytes() / step <= MAX_STRANDS;
    (is_dense && is_few && !makes_squares).then_some((long, rows))
}

/// None if its lines have too many windows.
fn pattern(job: &Job, long: usize, period: [usize; 2]) -> Option<Pattern> {
    let (nest, width) = (job.nest, job.nest.run());
    let (inner, outer): (PerLoop, PerLoop) =
        ((1..long).collect(), (long + 1..nest.loops.len()).collect());
    let mut pattern =
        Pattern { lines: Vec::new(), windows: Vec::new(), period, fetched: Vec::new() };
    let (runs, read) = (offsets(nest, &inner, SOURCE), nest.loops[long].strides[SOURCE]);
    // Windows are whole lines of the source, which load several times as fast as any other 64 bytes.
    let skew = (job.buffers.source.addr() % LINE) as isize;
    let most = MAX_WINDOWS[usize::from(!VECTOR.is_multiple_of(width))];
    for (source, target) in
        offsets(nest, &outer, SOURCE).into_iter().zip(offsets(nest, &outer, TARGET))
    {
        let run = |index: usize| {
            skew + source + (index / runs.len()) as isize * read + runs[index % runs.len()]
        };
        let head = job.buffers.target.wrapping_offset(target).addr().wrapping_neg() % LINE;
        for start in (head..head + period[TARGET]).step_by(LINE) {
            let (order, windows) = add_windows(&mut pattern.windows, run, width, start);
            pattern.lines.push(Woven { order, offset: target + start as isize, windows });
        }
        if pattern.windows.len() > most * pattern.lines.len() {
            return None;
        }
    }
    pattern.windows.iter_mut().for_each(|window| window.offset -= skew);
    Some(pattern)
}

/// Adds the windows of the line that is `start` bytes into a strand, and gives its order and their count.
/// `run` says where each run of the strand is read.
fn add_windows(
    windows: &mut Vec<Window>,
    run: impl Fn(usize) -> isize,
    width: usize,
    start: usize,
) -> (Line, usize) {
    let (first, mut order, mut filled) = (windows.len(), Line::ZERO, 0);
    while filled < LINE {
        let (index, skipped) = ((start + filled) / width, (start + filled) % width);
        let read = run(index) + skipped as isize;
        let within = read.rem_euclid(LINE as isize) as usize;
        let (offset, length) =
            (read - within as isize, (width - skipped).min(LINE - filled.max(within)));
        let mask = u64::MAX >> (LINE - length) << filled;
        match windows[first..].iter_mut().rfind(|window| window.offset == offset) {
            Some(window) => window.mask |= mask,
            None => windows.push(Window { offset, mask }),
        }
        order.0[filled..][..length]
            .iter_mut()
            .zip(within as u8..)
            .for_each(|(at, byte)| *at = byte);
        filled += length;
    }
    (order, windows.len() - first)
}

/// Of every step of `loops`, the first fastest.
fn offsets(nest: &Nest, loops: &[usize], side: Side) -> Vec<isize> {
    loops.iter().map(|&index| nest.loops[index]).fold(vec![0], |inner, axis| {
        let steps = (0..axis.size as isize).map(|step| step * axis.strides[side]);
        steps.flat_map(|step| inner.iter().map(move |offset| step + offset)).collect()
    })
}
