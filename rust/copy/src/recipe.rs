//! How one tile is moved. Most tiles of a job are alike, so this is worked out rarely.

use crate::kernels::{LINE, Runs};
use crate::passes::{Matrix, Pass};
use crate::simplify::{Nest, PerLoop, SOURCE, Side, TARGET};
use crate::tiling::Tile;
use crate::transposes;

/// Streaming a run costs a little at each end, so shorter ones are joined in a stage first.
const STREAMED_RUN: usize = 8 * LINE;

/// Equally long stretches of memory, by their distance from a tile's origin.
pub(crate) struct Segments {
    pub offsets: Vec<isize>,
    pub bytes: usize,
}

impl Segments {
    pub fn at(&self, base: *const u8) -> Runs<'_> {
        Runs { base, offsets: &self.offsets, bytes: self.bytes }
    }
}

pub(crate) enum Route {
    /// The runs, in the target's order, go straight there.
    Direct(Segments),
    /// The first pass reads the source, and the last leaves the tile in a stage in the target's order.
    Staged {
        passes: Vec<Pass>,
        /// From one segment of the target to the next, in that stage.
        pitch: usize,
    },
}

pub(crate) struct Recipe {
    pub made_for: Tile,
    /// The tile's contiguous stretches on each side.
    pub segments: [Segments; 2],
    pub route: Route,
}

impl Recipe {
    pub fn new(nest: &Nest, tile: &Tile, orders: &[PerLoop; 2], stream: bool) -> Self {
        // Loop 0, the run, leads every order. Other loops of one step change nothing.
        let orders = orders.each_ref().map(|order| -> PerLoop {
            order.iter().copied().filter(|&index| index == 0 || tile.extents[index] > 1).collect()
        });
        let planner = Planner { nest, tile, orders };
        let segments = [SOURCE, TARGET].map(|side| planner.segments(side));
        let run = tile.extents[0];
        let is_long = run >= if stream { STREAMED_RUN } else { LINE };
        let route = if is_long && run <= segments[TARGET].bytes {
            Route::Direct(Segments {
                offsets: planner.offsets(SOURCE, &planner.orders[TARGET][1..]),
                bytes: run,
            })
        } else {
            let dense = segments[TARGET].bytes;
            // Segments a power of two apart would all compete for the same few places in the cache.
            let pitch = dense + if dense.is_multiple_of(8 * LINE) { LINE } else { 0 };
            match planner.one_pass(dense, pitch) {
                Some(pass) => Route::Staged { passes: vec![pass], pitch },
                None => Route::Staged { passes: planner.several_passes(), pitch: dense },
            }
        };
        Self { made_for: tile.clone(), segments, route }
    }

    /// The size of a stage.
    pub fn lines(&self) -> usize {
        match self.route {
            Route::Direct(_) => 0,
            Route::Staged { pitch, .. } => {
                (pitch * self.segments[TARGET].offsets.len()).div_ceil(LINE)
            }
        }
    }
}

struct Planner<'a> {
    nest: &'a Nest<'a>,
    tile: &'a Tile,
    orders: [PerLoop; 2],
}

impl Planner<'_> {
    fn offsets(&self, side: Side, loops: &[usize]) -> Vec<isize> {
        self.tile.offsets(self.nest, side, loops)
    }

    fn volume(&self, loops: &[usize]) -> usize {
        loops.iter().map(|&index| self.tile.extents[index]).product()
    }

    fn segments(&self, side: Side) -> Segments {
        let (taken, bytes) = self.tile.segment(self.nest, side, &self.orders[side]);
        Segments { offsets: self.offsets(side, &self.orders[side][taken..]), bytes }
    }

    /// A loop's stride in a stage that holds the tile densely in this order.
    fn dense_stride(&self, order: &[usize], index: usize) -> usize {
        self.volume(&order[..order.iter().take_while(|&&other| other != index).count()])
    }

    /// Every step of `loops`, in the source and in a stage with these strides.
    fn origins(
        &self,
        loops: &[usize],
        stride_of: impl Fn(usize) -> isize,
    ) -> impl Iterator<Item = [isize; 2]> {
        let mut staged = vec![0];
        for &index in loops {
            let (stride, inner) = (stride_of(index), staged.len());
            for at in inner..inner * self.tile.extents[index] {
                staged.push(staged[at - inner] + stride);
            }
        }
        self.offsets(SOURCE, loops).into_iter().zip(staged).map(<[isize; 2]>::from)
    }

    /// Transposes the two sides' innermost loops on the way in, if that is all that it takes.
    fn one_pass(&self, segment: usize, pitch: usize) -> Option<Pass> {
        let [source_order, target_order] = &self.orders;
        let stride_of = |index: usize| {
            let dense = self.dense_stride(target_order, index);
            (if dense < segment { dense } else { dense / segment * pitch }) as isize
        };
        let (&across, &down) = (source_order.get(1)?, target_order.get(1)?);
        let (width, loops) = (self.tile.extents[0], &self.nest.loops);
        if across == down || !loops[across].continues(SOURCE, width) {
            return None;
        }
        let mut matrix = Matrix {
            rows: self.tile.extents[down],
            columns: self.tile.extents[across],
            width,
            strides: [loops[down].strides[SOURCE], stride_of(across)],
        };
        // Members in a permuted group have no stride, so each of their rows is a matrix.
        let is_strided = loops[down].by_member != Some(SOURCE);
        if !is_strided {
            matrix.rows = 1;
        }
        if matrix.has_lanes() && matrix.form().is_none() {
            return None;
        }
        let is_outer = |&index: &usize| index != across && (index != down || !is_strided);
        let outer: PerLoop = source_order[1..].iter().copied().filter(is_outer).collect();
        Some(matrix.pass(self.origins(&outer, stride_of)))
    }

    /// Lays the source's segments down as they are, and then reorders them in the stages.
    fn several_passes(&self) -> Vec<Pass> {
        let [source_order, target_order] = &self.orders;
        let (taken, width) = self.tile.segment(self.nest, SOURCE, source_order);
        let inner = &source_order[..taken];
        let outer = target_order.iter().filter(|index| !inner.contains(index));
        let staged: PerLoop = inner.iter().chain(outer).copied().collect();
        let steps = transposes::between(&staged, target_order, &self.tile.extents);

        let segment = Matrix { rows: 1, columns: 1, width, strides: [0, 0] };
        let gather = Pass {
            form: None,
            block: segment,
            offsets: self
                .origins(&source_order[taken..], |index| self.dense_stride(&staged, index) as isize)
                .collect(),
        };
        let is_needed = gather.offsets.len() > 1 || steps.is_empty();
        let reorder = steps.iter().map(|&(count, matrix)| {
            let bytes = (matrix.rows * matrix.columns * matrix.width) as isize;
            matrix.pass((0..count as isize).map(|index| [index * bytes; 2]))
        });
        is_needed.then_some(gather).into_iter().chain(reorder).collect()
    }
}
