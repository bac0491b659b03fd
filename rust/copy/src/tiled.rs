//! Runs a job tile by tile.
//!
//! A tile of long runs goes straight to the target. Any other is put in order in a small stage, and
//! written out from there in whole segments.

use std::ops::Range;

use crate::job::{Buffers, Job, STAGE};
use crate::kernels::{Carry, Line, Prefetch, Runs};
use crate::recipe::{Recipe, Route};
use crate::simplify::{SOURCE, TARGET};
use crate::threads::{Threads, share};
use crate::tiling::{Tile, Tiling};
use crate::tuning::Tuning;

/// A job has its usual tile, and a few other kinds where a loop or a group ends.
const KEPT_RECIPES: usize = 8;
/// A tile with more segments than this has such short ones that they leave nothing to carry.
const MAX_CARRIES: usize = 4096;

/// # Safety
/// The nest must fit the buffers, and write no byte twice.
pub(crate) unsafe fn copy(job: &Job, tuning: &Tuning, threads: Threads) {
    let tiling = &Tiling::new(&job.nest, tuning);
    share(tiling.count, job.nest.bytes(), tuning, threads, |claims| {
        STAGE.with_borrow_mut(|stages| {
            let mut worker =
                Worker { job, tiling, recipes: Vec::new(), carries: Vec::new(), stages };
            // SAFETY: the caller vouches for the nest, and each tile falls to one thread.
            unsafe {
                claims.for_each(|tiles| worker.copy_tiles(tiles));
                worker.carries.iter_mut().for_each(|carry| carry.flush());
            }
        });
        (job.kernels.fence)();
    });
}

/// One thread's part in a job.
struct Worker<'a> {
    job: &'a Job<'a>,
    tiling: &'a Tiling,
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
        let (Job { nest, buffers, .. }, tiling) = (self.job, self.tiling);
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
        let (Job { nest, stream, .. }, tiling) = (self.job, self.tiling);
        if let Some(found) =
            self.recipes.iter().position(|each| tile.is_laid_out_like(&each.made_for, nest))
        {
            return self.recipes[..=found].rotate_right(1);
        }
        let recipe = Recipe::new(nest, tile, &tiling.orders, *stream);
        let (lines, segments) = (2 * recipe.lines(), recipe.segments[TARGET].offsets.len());
        self.stages.resize(lines.max(self.stages.len()), Line::ZERO);
        self.carries.resize(segments.clamp(self.carries.len(), MAX_CARRIES), Carry::EMPTY);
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
        let (targets, carries) = (targets.enumerate(), &mut self.carries);
        // The next tile is most likely laid out like this one, and a wrong guess is harmless.
        let prefetch = &mut Prefetch::new(recipe.segments[SOURCE].at(next_source), self.job.stream);
        match &recipe.route {
            Route::Direct(runs) => {
                for ((index, target), offsets) in
                    targets.zip(runs.offsets.chunks(writes.bytes / runs.bytes))
                {
                    let carry = &mut carries[index % MAX_CARRIES];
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
                for (index, target) in targets {
                    let carry = &mut carries[index % MAX_CARRIES];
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
