//! From a checked reshard to its copies: one for each source shard that a target shard overlaps.

use xlaops_copy::{Axis, Plan, PlanError, Source, Threads, Tuning, copy};

use crate::error::{Error, Result};
use crate::limits::MAX_REPLICAS;
use crate::op::{Argument, Op};
use crate::shuffle::{Sizes, dense_strides, misfit, result_shape, sizes};
use crate::values::Maybe::Known;
use crate::values::{Int, List};

/// The memory of one shard of the source.
pub struct Shard<'a> {
    pub source: Source<'a>,
    /// In bytes.
    pub strides: &'a [isize],
}

/// An array cut into a grid of equal blocks, and dealt to the positions of a mesh.
struct Grid {
    /// Of one block.
    shape: Sizes<usize>,
    /// The blocks along each dimension.
    parts: Sizes<usize>,
    /// The block at each position. Both are numbered in row-major order.
    blocks: Vec<usize>,
}

pub struct Reshard {
    source: Grid,
    target: Grid,
    /// For each block of the source, the first shard that holds it.
    holders: Vec<usize>,
}

impl Op {
    /// Checks a reshard of `shards` shards. `axes` has, for the source and for the target, the mesh
    /// axes that cut the array, in the order in which its `PartitionSpec` names them.
    pub fn plan_reshard(
        &self,
        arguments: &[Argument],
        shards: usize,
        axes: [&[usize]; 2],
    ) -> Result<Reshard> {
        use Argument::{Ints, Tensor};
        let shape = result_shape(&self.infer(arguments, Known(shards as i64))?)?;
        let [Tensor(shard), Ints(old_mesh), Ints(old_parts), Ints(new_mesh), Ints(new_parts)] =
            arguments
        else {
            return Err(misfit());
        };
        let source =
            Grid::new(sizes(&shard.shape).ok_or_else(misfit)?, old_mesh, old_parts, axes[0])?;
        let target = Grid::new(shape, new_mesh, new_parts, axes[1])?;
        let mut holders = vec![0; source.parts.iter().product()];
        for (position, &block) in source.blocks.iter().enumerate().rev() {
            holders[block] = position;
        }
        Ok(Reshard { source, target, holders })
    }
}

impl Grid {
    fn new(
        shape: Sizes<usize>,
        mesh: &List<Int>,
        parts: &List<Int>,
        axes: &[usize],
    ) -> Result<Self> {
        let (mesh, mut parts) = sizes(mesh).zip(sizes(parts)).ok_or_else(misfit)?;
        parts.resize(shape.len(), 1);
        let positions = product(mesh.iter().copied());
        if !(1..=MAX_REPLICAS).contains(&positions) {
            let message =
                format_args!("a mesh must have from 1 to {MAX_REPLICAS} positions, got {mesh:?}");
            return Err(Error::invalid("limit", message));
        }
        // The size of each axis that cuts, and the positions from one step of it to the next.
        let cut = |&axis: &usize| Some((*mesh.get(axis)?, mesh[axis + 1..].iter().product()));
        let cuts: Sizes<(usize, usize)> =
            axes.iter().map(cut).collect::<Option<_>>().ok_or_else(misfit)?;
        let count = product(cuts.iter().map(|&(size, _)| size));
        if count > positions || count != product(parts.iter().copied()) {
            return Err(misfit());
        }
        let block_at = |position: usize| {
            cuts.iter().fold(0, |block, (size, step)| block * size + position / step % size)
        };
        Ok(Self { shape, parts, blocks: (0..positions).map(block_at).collect() })
    }

    /// Where in the whole array the block at a position starts.
    fn corner(&self, position: usize) -> Sizes<usize> {
        let (mut block, mut corner) = (self.blocks[position], self.shape.clone());
        for (start, parts) in corner.iter_mut().zip(&self.parts).rev() {
            *start *= block % parts;
            block /= parts;
        }
        corner
    }
}

fn product(factors: impl Iterator<Item = usize>) -> usize {
    factors.fold(1, usize::saturating_mul)
}

impl Reshard {
    /// How many shards the target has.
    pub fn count(&self) -> usize {
        self.target.blocks.len()
    }

    /// The shape of each.
    pub fn shape(&self) -> &[usize] {
        &self.target.shape
    }

    /// Fills the target's shard at `position`, which is C-contiguous, with elements of `width` bytes.
    pub fn fill(
        &self,
        position: usize,
        shards: &[Shard],
        width: usize,
        target: &mut [u8],
        tuning: &Tuning,
        threads: Threads,
    ) -> std::result::Result<(), PlanError> {
        if width == 0 || self.shape().contains(&0) {
            return Ok(());
        }
        let (old, new) = (&self.source.shape, self.shape());
        let (corner, target_strides) = (self.target.corner(position), dense_strides(new, width));
        // Along each dimension, the blocks of the source that this shard overlaps.
        let overlapped: Sizes<_> = (0..new.len())
            .map(|d| corner[d] / old[d]..(corner[d] + new[d]).div_ceil(old[d]))
            .collect();
        for mut piece in 0..overlapped.iter().map(ExactSizeIterator::len).product() {
            let mut place = Sizes::from_elem(0, new.len());
            for (at, blocks) in place.iter_mut().zip(&overlapped).rev() {
                *at = blocks.start + piece % blocks.len();
                piece /= blocks.len();
            }
            let block =
                place.iter().zip(&self.source.parts).fold(0, |n, (at, parts)| n * parts + at);
            let Shard { mut source, strides } = shards[self.holders[block]];
            let (mut axes, mut written) = (Sizes::new(), 0);
            for (d, (&source_stride, &target_stride)) in
                strides.iter().zip(&target_strides).enumerate()
            {
                let first = place[d] * old[d];
                let (start, end) = (first.max(corner[d]), (first + old[d]).min(corner[d] + new[d]));
                let read = source_stride.wrapping_mul((start - first) as isize);
                source.origin = source.origin.wrapping_add_signed(read);
                written += (start - corner[d]) * target_stride as usize;
                axes.push(Axis { size: end - start, source_stride, target_stride });
            }
            let rest = target.get_mut(written..).ok_or(PlanError::WriteOutside)?;
            copy(&Plan::strided(width, axes), source, rest, tuning, threads)?;
        }
        Ok(())
    }
}
