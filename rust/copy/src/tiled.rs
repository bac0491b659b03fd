//! Runs a job tile by tile.
//!
//! A tile of long runs goes straight to the target, and so does a simple one that stays in the cache.
//! Any other is put in order in a small stage, and written out from there in whole segments.

use std::ops::Range;

use crate::job::{Buffers, Job, STAGE, Stage};
use crate::kernels::{Carry, Columns, LINE, Line, Prefetch, Runs};
use crate::recipe::{Method, Recipe};
use crate::simplify::{SOURCE, TARGET};
use crate::threads::{Threads, share};
use crate::tiling::{Tile, Tiling};
use crate::tuning::{KEPT_RECIPES, MAX_CARRIES, STREAM_PASSES, Tuning};

/// # Safety
/// The nest must fit the buffers, and write no byte twice.
pub(crate) unsafe fn copy(job: &Job, tuning: &Tuning, threads: Threads) {
    let tiling = &Tiling::new(job.nest, job.stream, tuning);
    share(tiling.count, job.nest.bytes(), tuning, threads, |claims| {
        STAGE.with_borrow_mut(|memory| {
            let mut worker =
                Worker { job, tiling, recipes: Vec::new(), carries: Vec::new(), memory };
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
    memory: &'a mut Vec<Line>,
}

impl Worker<'_> {
    /// # Safety
    /// The nest must fit the buffers, and no other thread may be given one of these tiles.
    unsafe fn copy_tiles(&mut self, numbers: Range<usize>) {
        let (Job { nest, buffers, .. }, tiling) = (self.job, self.tiling);
        let mut tile = tiling.tile(nest, numbers.start);
        let corner = |tile: &Tile| Buffers {
            source: buffers.source.wrapping_offset(tile.origin(nest, SOURCE)),
            target: buffers.target.wrapping_offset(tile.origin(nest, TARGET)),
        };
        let (mut at, mut left) = (corner(&tile), numbers.len());
        while left > 0 {
            self.choose_recipe(&tile);
            let (count, steps) = tiling.skip_alike(nest, &mut tile, left);
            tiling.advance(nest, &mut tile);
            let after = corner(&tile);
            for later in (0..count).rev() {
                let stepped = Buffers {
                    source: at.source.wrapping_offset(steps[SOURCE]),
                    target: at.target.wrapping_offset(steps[TARGET]),
                };
                let next = if later > 0 { stepped } else { after };
                // SAFETY: the first recipe is this tile's, which lies within the nest.
                unsafe { self.copy_tile(at, next.source) };
                at = next;
            }
            left -= count;
        }
    }

    fn choose_recipe(&mut self, tile: &Tile) {
        let (Job { nest, stream, .. }, tiling) = (self.job, self.tiling);
        if let Some(found) =
            self.recipes.iter().position(|recipe| tile.is_laid_out_like(&recipe.made_for, nest))
        {
            return self.recipes[..=found].rotate_right(1);
        }
        let recipe = Recipe::new(nest, tile, &tiling.orders, *stream);
        let segments = recipe.segments[TARGET].offsets.len();
        self.carries.resize(segments.clamp(self.carries.len(), MAX_CARRIES), Carry::EMPTY);
        self.recipes.truncate(KEPT_RECIPES - 1);
        self.recipes.insert(0, recipe);
    }

    /// # Safety
    /// The first recipe must be for the tile at `at`.
    unsafe fn copy_tile(&mut self, at: Buffers, next_source: *const u8) {
        let (kernels, recipe) = (self.job.kernels, &self.recipes[0]);
        let writes = &recipe.segments[TARGET];
        // The next tile is most likely laid out like this one, and a wrong guess is harmless.
        let mut prefetch = Prefetch::new(next_source, &recipe.fetched);
        match &recipe.method {
            Method::Direct(runs) => {
                let readable = self.job.readable;
                let write = if self.job.stream { kernels.stream } else { kernels.gather };
                let lists = runs.offsets.chunks(writes.bytes / runs.bytes);
                for (index, (&offset, offsets)) in writes.offsets.iter().zip(lists).enumerate() {
                    let runs = Runs { base: at.source, offsets, bytes: runs.bytes, readable };
                    let carry = &mut self.carries[index % MAX_CARRIES];
                    // SAFETY: these runs of the source fill exactly this segment of the target.
                    unsafe {
                        write(
                            &runs,
                            Columns::one(at.target.wrapping_offset(offset), carry),
                            &prefetch.share(1, writes.offsets.len() - index),
                        )
                    };
                }
            }
            // SAFETY: the pass covers exactly this tile.
            Method::Transposed(pass) => unsafe {
                (kernels.transpose)(pass, at.source, at.target, &prefetch)
            },
            Method::Staged { passes, pitch } => {
                let bytes = recipe.lines() * LINE;
                let (stage, mut staged) = (Stage::within(self.memory, 2 * bytes), at.source);
                for (index, pass) in passes.iter().enumerate() {
                    let half = stage.start.wrapping_add(index % 2 * bytes);
                    let share = prefetch.share(1, passes.len() - index + STREAM_PASSES);
                    // SAFETY: a pass covers exactly one tile, and `half` is the one not being read.
                    unsafe { (kernels.transpose)(pass, staged, half, &share) };
                    staged = half;
                }
                let segment = Runs { base: staged, ..stage.run(writes.bytes) };
                let columns = Columns {
                    target: at.target,
                    offsets: &writes.offsets,
                    pitch: *pitch,
                    carries: &mut self.carries,
                    first_carry: 0,
                };
                let is_streamed = self.job.stream && writes.bytes >= LINE;
                let write = if is_streamed { kernels.stream_staged } else { kernels.gather };
                // SAFETY: the stage now holds the tile's segments of the target, one after another.
                unsafe { write(&segment, columns, &prefetch) };
            }
        }
    }
}
