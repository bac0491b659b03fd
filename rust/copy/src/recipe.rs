//! How one tile is moved. Most tiles of a job are alike, so this is worked out rarely.

use std::iter::once;

use crate::kernels::{LINE, VECTOR, list_lines};
use crate::passes::{Matrix, Pass};
use crate::simplify::{Nest, PerLoop, SOURCE, Side, TARGET};
use crate::tiling::Tile;
use crate::transposes;
use crate::tuning::{ROWS_ABREAST, STRETCH, WAYS};

/// Equally long stretches of memory, by their distance from a tile's origin.
pub(crate) struct Segments {
    pub offsets: Vec<isize>,
    pub bytes: usize,
}

pub(crate) enum Method {
    /// The runs, in the target's order, go straight there.
    Direct(Segments),
    /// One pass goes straight there, through the cache.
    Transposed(Pass),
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
    pub method: Method,
    /// The lines of the source to ask for before the tile's turn.
    pub fetched: Vec<isize>,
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
        let method = if run >= LINE && run <= segments[TARGET].bytes {
            Method::Direct(Segments {
                offsets: planner.offsets(SOURCE, &planner.orders[TARGET][1..]),
                bytes: run,
            })
        } else if !stream && let Some(pass) = planner.pass_to_target(&segments[TARGET]) {
            Method::Transposed(pass)
        } else {
            let dense = segments[TARGET].bytes;
            // Segments a power of two apart would all compete for the same few places in the cache.
            let pitch = dense + if dense.is_multiple_of(8 * LINE) { LINE } else { 0 };
            match planner.pass_to_stage(dense, pitch) {
                Some(pass) => Method::Staged { passes: vec![pass], pitch },
                None => Method::Staged { passes: planner.several_passes(), pitch: dense },
            }
        };
        let mut fetched = Vec::new();
        if stream {
            let Segments { offsets, bytes } = &segments[SOURCE];
            let abreast = if *bytes > STRETCH { ROWS_ABREAST } else { 1 };
            list_lines(offsets, *bytes, abreast, true, &mut fetched);
        }
        Self { made_for: tile.clone(), segments, method, fetched }
    }

    /// The lines of a stage.
    pub fn lines(&self) -> usize {
        match self.method {
            Method::Direct(_) | Method::Transposed(_) => 0,
            Method::Staged { pitch, .. } => {
                (pitch * self.segments[TARGET].offsets.len()).div_ceil(LINE)
            }
        }
    }
}

struct Planner<'a> {
    nest: &'a Nest,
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

    fn pass_to_stage(&self, segment: usize, pitch: usize) -> Option<Pass> {
        self.one_pass(|index| {
            let dense = self.dense_stride(&self.orders[TARGET], index);
            (if dense < segment { dense } else { dense / segment * pitch }) as isize
        })
    }

    /// A pass writes its segments a piece of each at a time, so the cache must keep a line of each.
    fn pass_to_target(&self, written: &Segments) -> Option<Pass> {
        let loops = &self.nest.loops;
        let is_strided = |&index: &usize| loops[index].by_member != Some(TARGET);
        let fits = written.offsets.len() <= WAYS && self.orders[TARGET].iter().all(is_strided);
        let down = *self.orders[TARGET].get(1)?;
        let is_dense = loops[down].continues(TARGET, self.tile.extents[0]);
        (fits && is_dense).then(|| self.one_pass(|index| loops[index].strides[TARGET]))?
    }

    /// Transposes the two sides' innermost loops, if that is all that it takes.
    fn one_pass(&self, stride_of: impl Fn(usize) -> isize) -> Option<Pass> {
        let [source_order, target_order] = &self.orders;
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
        let reorder = |&(count, matrix): &(usize, Matrix)| {
            matrix.pass((0..count).map(|index| [(index * matrix.bytes()) as isize; 2]))
        };
        match steps.first().and_then(|&(_, matrix)| while_gathering(&gather, matrix)) {
            Some(first) => once(first).chain(steps[1..].iter().map(reorder)).collect(),
            None => once(gather).chain(steps.iter().map(reorder)).collect(),
        }
    }
}

/// One pass for `gather` and for transposing each `matrix` of what it lays down, if segments hold
/// whole matrices, or enough of their rows.
fn while_gathering(gather: &Pass, matrix: Matrix) -> Option<Pass> {
    let (segment, row) = (gather.block.width, matrix.columns * matrix.width);
    let part = Matrix { rows: matrix.rows.min(segment / row), ..matrix };
    if part.rows < matrix.rows.min(2 * VECTOR / matrix.width).max(1) {
        return None;
    }
    let parts = gather.offsets.iter().flat_map(|&[read, laid]| {
        (0..segment).step_by(part.bytes()).map(move |at| {
            let within = (laid as usize + at) % matrix.bytes();
            [read + at as isize, laid + at as isize - (within - within / matrix.columns) as isize]
        })
    });
    Some(part.pass(parts))
}
