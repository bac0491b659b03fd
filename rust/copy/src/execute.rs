//! Runs a plan, tile by tile.
//!
//! A tile of long runs goes straight to the target. Any other is put in order in a small stage, and
//! written out from there in whole segments.

use std::cell::RefCell;
use std::ops::Range;

use crate::kernels::{Carry, Kernels, LINE, Prefetch, Runs};
use crate::plan::{Plan, PlanError, Source};
use crate::recipe::{Recipe, Route};
use crate::simplify::{Nest, SOURCE, TARGET};
use crate::threads::{Threads, share};
use crate::tiling::{Tile, Tiling};
use crate::tuning::Tuning;
use crate::untiled;

/// A job has its usual tile, and a few other kinds where a loop or a group ends.
const KEPT_RECIPES: usize = 8;

/// Copies from `source` to `target` as `plan` says. If the plan is refused, nothing is written.
pub fn copy(
    plan: &Plan,
    source: Source,
    target: &mut [u8],
    tuning: &Tuning,
    threads: Threads,
) -> Result<(), PlanError> {
    if plan.is_empty() {
        return Ok(());
    }
    plan.check(source, target.len())?;
    let nest = Nest::new(plan);
    let buffers = Buffers {
        source: source.bytes.as_ptr().wrapping_add(source.origin),
        target: target.as_mut_ptr(),
    };
    let bytes = nest.bytes();
    let kernels = Kernels::choose(tuning);
    let stream = kernels.streams && bytes >= tuning.stream_bytes;
    // SAFETY: the plan was checked against both buffers, and writes no byte twice.
    if !stream && unsafe { untiled::try_copy(&nest, buffers, kernels, tuning, threads) } {
        return Ok(());
    }
    let job = Job { tiling: Tiling::new(&nest, tuning), nest, buffers, kernels, stream };
    share(job.tiling.count, bytes, tuning, threads, |claims| {
        STAGES.with_borrow_mut(|stages| {
            let mut worker = Worker { job: &job, recipes: Vec::new(), carries: Vec::new(), stages };
            // SAFETY: the plan was checked against both buffers and writes no byte twice, and the
            // pool hands each tile to one thread.
            unsafe {
                claims.for_each(|tiles| worker.copy_tiles(tiles));
                worker.carries.iter_mut().for_each(|carry| carry.flush());
            }
        });
        (kernels.fence)();
    });
    Ok(())
}

#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub source: *const u8,
    pub target: *mut u8,
}

// SAFETY: threads only read the source, and write parts of the target that do not overlap.
unsafe impl Sync for Buffers {}

struct Job<'a> {
    nest: Nest<'a>,
    tiling: Tiling,
    buffers: Buffers,
    kernels: &'static Kernels,
    stream: bool,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "reached through pointers")] [u8; LINE]);

thread_local! {
    static STAGES: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) };
}

/// One thread's part in a job.
struct Worker<'a> {
    job: &'a Job<'a>,
    /// The one in use comes first.
    recipes: Vec<Recipe>,
    /// One for each of a tile's segments of the target, which the next tile most often continues.
    carries: Vec<Carry>,
    /// Room for two tiles.
    stages: &'a mut Vec<Line>,
}

impl Worker<'_> {
    /// # Safety
    /// The nest must fit the buffers, and no other thread may be given one of these tiles.
    unsafe fn copy_tiles(&mut self, numbers: Range<usize>) {
        let Job { nest, tiling, buffers, .. } = self.job;
        let mut tile = tiling.tile(nest, numbers.start);
        let mut source = buffers.source.wrapping_offset(tile.origin(nest, SOURCE));
        for number in numbers {
            self.choose_recipe(&tile);
            let current = Buffers {
                source,
                target: buffers.target.wrapping_offset(tile.origin(nest, TARGET)),
            };
            if number + 1 < tiling.count {
                tiling.advance(nest, &mut tile);
                source = buffers.source.wrapping_offset(tile.origin(nest, SOURCE));
            }
            // SAFETY: the first recipe is this tile's, which lies within the nest.
            unsafe { self.copy_tile(current, source) };
        }
    }

    fn choose_recipe(&mut self, tile: &Tile) {
        let Job { nest, tiling, stream, .. } = self.job;
        if let Some(found) =
            self.recipes.iter().position(|each| tile.is_laid_out_like(&each.made_for, nest))
        {
            return self.recipes[..=found].rotate_right(1);
        }
        let recipe = Recipe::new(nest, tile, &tiling.orders, *stream);
        let (lines, segments) = (2 * recipe.lines(), recipe.segments[TARGET].offsets.len());
        self.stages.resize(lines.max(self.stages.len()), Line([0; LINE]));
        self.carries.resize(segments.max(self.carries.len()), Carry::EMPTY);
        self.recipes.truncate(KEPT_RECIPES - 1);
        self.recipes.insert(0, recipe);
    }

    /// # Safety
    /// The first recipe must be for the tile at `at`.
    unsafe fn copy_tile(&mut self, at: Buffers, next_source: *const u8) {
        let (kernels, recipe) = (self.job.kernels, &self.recipes[0]);
        let write = if self.job.stream { kernels.stream } else { kernels.gather };
        let writes = &recipe.segments[TARGET];
        let targets = writes.offsets.iter().map(|&offset| at.target.wrapping_offset(offset));
        let targets = targets.zip(&mut self.carries);
        // The next tile is most likely laid out like this one, and a wrong guess is harmless.
        let prefetch = &mut Prefetch::new(recipe.segments[SOURCE].at(next_source), self.job.stream);
        match &recipe.route {
            Route::Direct(runs) => {
                for ((target, carry), offsets) in
                    targets.zip(runs.offsets.chunks(writes.bytes / runs.bytes))
                {
                    // SAFETY: these runs of the source fill exactly this segment of the target.
                    unsafe {
                        write(Runs { offsets, ..runs.at(at.source) }, target, carry, prefetch)
                    };
                }
            }
            Route::Staged { passes, pitch } => {
                let (front, back) = self.stages.split_at_mut(recipe.lines());
                let stages = [front.as_mut_ptr().cast::<u8>(), back.as_mut_ptr().cast()];
                let mut staged = at.source;
                for (pass, &stage) in passes.iter().zip(stages.iter().cycle()) {
                    // SAFETY: a pass covers exactly one tile, and `stage` is the one not being read.
                    unsafe { (kernels.transpose)(pass, staged, stage, prefetch) };
                    staged = stage;
                }
                for (index, (target, carry)) in targets.enumerate() {
                    let segment = Runs {
                        base: staged.wrapping_add(index * pitch),
                        offsets: &[0],
                        bytes: writes.bytes,
                    };
                    // SAFETY: the stage now holds the tile's segments of the target, one after another.
                    unsafe { write(segment, target, carry, prefetch) };
                }
            }
        }
    }
}
