//! Runs a plan, tile by tile.
//!
//! A tile of long runs goes straight to the target. A tile of single elements is gathered into a
//! buffer, transposed there, and written out in whole segments.

use std::cell::RefCell;
use std::ops::Range;

use crate::kernels::{Kernels, LINE, Prefetch, Runs, VECTOR, copy_run};
use crate::plan::{Plan, PlanError, Source};
use crate::pool;
use crate::simplify::{Loop, Nest, SOURCE, TARGET};
use crate::tiling::{PerLoop, Tile, Tiling};
use crate::transposes::{self, Transposes};
use crate::tuning::Tuning;

/// Runs this long are streamed one by one even if they are not aligned: their ends cost little.
const LONG_RUN: usize = 4096;

/// Copies from `source` to `target` as `plan` says. If the plan is refused, nothing is written.
pub fn copy(
    plan: &Plan,
    source: Source,
    target: &mut [u8],
    tuning: &Tuning,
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
    if bytes <= nest.run().saturating_mul(tuning.untiled_runs) && bytes < tuning.thread_bytes {
        for group in (0..nest.group_count()).map(|index| nest.group(index)) {
            // SAFETY: the plan was checked against both buffers.
            unsafe { copy_untiled(&nest.loops, group, buffers.source, buffers.target) };
        }
        return Ok(());
    }
    let kernels = Kernels::choose(tuning);
    let job = Job {
        tiling: Tiling::new(&nest, tuning),
        stream: kernels.streams && bytes >= tuning.stream_bytes,
        nest,
        buffers,
        kernels,
    };
    pool::share(job.tiling.count, bytes, tuning, |tiles| {
        // SAFETY: the plan was checked against both buffers and writes no byte twice, and the
        // pool hands each tile to one thread.
        SCRATCH.with_borrow_mut(|scratch| unsafe { job.copy_tiles(tiles, scratch) });
    });
    Ok(())
}

/// # Safety
/// Every offset of `loops` must lie within both buffers.
unsafe fn copy_untiled(loops: &[Loop], group: &[usize], source: *const u8, target: *mut u8) {
    let at = |each: &Loop, index| {
        let (from, to) = (each.offset(SOURCE, index, group), each.offset(TARGET, index, group));
        (source.wrapping_offset(from), target.wrapping_offset(to))
    };
    // SAFETY: each pointer is an offset of `loops`, for which the caller vouches.
    unsafe {
        match loops {
            [] => {}
            [run] => copy_run(source, target, run.size),
            [run, inner] => {
                for (from, to) in (0..inner.size).map(|index| at(inner, index)) {
                    copy_run(from, to, run.size);
                }
            }
            [inner @ .., outer] => {
                for (from, to) in (0..outer.size).map(|index| at(outer, index)) {
                    copy_untiled(inner, group, from, to);
                }
            }
        }
    }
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

/// Equally long stretches of memory, by their distance from a tile's origin.
#[derive(Default)]
struct Segments {
    offsets: Vec<isize>,
    bytes: usize,
}

impl Segments {
    fn at(&self, base: *const u8) -> Runs<'_> {
        Runs { base, offsets: &self.offsets, bytes: self.bytes }
    }
}

/// How to move a tile. Most tiles of a job share one, so it is worked out only when it changes.
#[derive(Default)]
struct Recipe {
    made_for: Tile,
    /// The tile's contiguous stretches on each side.
    segments: [Segments; 2],
    /// What is read, in the order in which it is laid down before any transposes.
    reads: Segments,
    transposes: Transposes,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "reached through pointers")] [u8; LINE]);

#[derive(Default)]
struct Scratch {
    recipe: Recipe,
    stages: Vec<Line>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl Job<'_> {
    /// # Safety
    /// The nest must fit the buffers, and no other thread may be given one of these tiles.
    unsafe fn copy_tiles(&self, numbers: Range<usize>, scratch: &mut Scratch) {
        let Scratch { recipe, stages } = scratch;
        let mut tile = self.tiling.tile(&self.nest, numbers.start);
        let mut source = self.buffers.source.wrapping_offset(tile.origin(&self.nest, SOURCE));
        for number in numbers.clone() {
            if number == numbers.start || !tile.is_laid_out_like(&recipe.made_for, &self.nest) {
                self.write_recipe(&tile, recipe, stages);
            }
            let target = self.buffers.target.wrapping_offset(tile.origin(&self.nest, TARGET));
            let current = Buffers { source, target };
            if number + 1 < self.tiling.count {
                self.tiling.advance(&self.nest, &mut tile);
                source = self.buffers.source.wrapping_offset(tile.origin(&self.nest, SOURCE));
            }
            // The next tile is most likely laid out like this one, and a wrong guess is harmless.
            let mut prefetch = Prefetch::new(recipe.segments[SOURCE].at(source), self.stream);
            // SAFETY: the recipe is this tile's, which lies within the nest.
            unsafe { self.copy_tile(current, recipe, stages, &mut prefetch) };
        }
        (self.kernels.fence)();
    }

    fn write_recipe(&self, tile: &Tile, recipe: &mut Recipe, stages: &mut Vec<Line>) {
        let (nest, orders) = (&self.nest, &self.tiling.orders);
        let [source_inner, _] = [SOURCE, TARGET].map(|side| {
            let (taken, bytes) = tile.segment(nest, side, &orders[side]);
            tile.list_offsets(
                nest,
                side,
                &orders[side][taken..],
                &mut recipe.segments[side].offsets,
            );
            recipe.segments[side].bytes = bytes;
            &orders[side][..taken]
        });

        // Runs of a vector or more are read in their final order. Shorter ones are read a whole
        // segment at a time, and put in order afterwards.
        let inner = if nest.run() >= VECTOR { &[0] } else { source_inner };
        let outer = orders[TARGET].iter().filter(|index| !inner.contains(index));
        let staged: PerLoop = inner.iter().chain(outer).copied().collect();
        tile.list_offsets(nest, SOURCE, &staged[inner.len()..], &mut recipe.reads.offsets);
        recipe.reads.bytes = inner.iter().map(|&index| tile.extents[index]).product();
        recipe.transposes = transposes::between(&staged, &orders[TARGET], &tile.extents);
        recipe.made_for.clone_from(tile);

        let lines = 2 * stage_lines(recipe);
        if stages.len() < lines {
            stages.resize(lines, Line([0; LINE]));
        }
    }

    /// # Safety
    /// `recipe` must be for the tile at `at`, and `stages` as `write_recipe` left it.
    unsafe fn copy_tile(
        &self,
        at: Buffers,
        recipe: &Recipe,
        stages: &mut [Line],
        prefetch: &mut Prefetch,
    ) {
        let (kernels, writes) = (self.kernels, &recipe.segments[TARGET]);
        let write = if self.stream { kernels.stream } else { kernels.gather };
        let reads = recipe.reads.at(at.source);
        let targets = writes.offsets.iter().map(|&offset| at.target.wrapping_offset(offset));

        let aligned = (reads.bytes | at.target.addr()).is_multiple_of(VECTOR);
        let direct = !self.stream || aligned || reads.bytes >= LONG_RUN;
        if recipe.transposes.is_empty() && direct && reads.bytes <= writes.bytes {
            for (target, offsets) in targets.zip(reads.offsets.chunks(writes.bytes / reads.bytes)) {
                // SAFETY: these runs of the source fill exactly this segment of the target.
                unsafe { write(Runs { offsets, ..reads }, target, prefetch) };
            }
            return;
        }

        let (front, back) = stages.split_at_mut(stage_lines(recipe));
        let (mut spare, mut other) =
            (front.as_mut_ptr().cast::<u8>(), back.as_mut_ptr().cast::<u8>());
        let mut staged = at.source;
        if reads.offsets.len() > 1 {
            // SAFETY: the runs are the tile's, and a stage holds a tile.
            unsafe { (kernels.gather)(reads, other, prefetch) };
            staged = other;
        }
        for &step in &recipe.transposes {
            // SAFETY: a step covers exactly one tile, and `spare` is the stage not being read.
            unsafe { (kernels.transpose)(step, staged, spare, prefetch) };
            staged = spare;
            std::mem::swap(&mut spare, &mut other);
        }
        for (index, target) in targets.enumerate() {
            let base = staged.wrapping_add(index * writes.bytes);
            // SAFETY: the stage now holds the tile's segments of the target, one after another.
            unsafe { write(Runs { base, offsets: &[0], bytes: writes.bytes }, target, prefetch) };
        }
    }
}

fn stage_lines(recipe: &Recipe) -> usize {
    (recipe.reads.offsets.len() * recipe.reads.bytes).div_ceil(LINE)
}
