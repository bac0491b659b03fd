//! Which part of the whole array each position of a mesh holds.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::limits::MAX_REPLICAS;
use crate::shuffle::{Sizes, misfit, sizes};
use crate::values::{Int, List};

/// A box of the whole array, by its indices along each dimension.
pub(super) type Region = Sizes<Range<usize>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct MeshAxis {
    pub size: usize,
    /// The positions from one of its steps to the next.
    pub step: usize,
}

/// An array cut into equal blocks, and dealt to the positions of a mesh in row-major order.
pub(super) struct Grid {
    /// Of one block.
    pub shape: Sizes<usize>,
    /// The axes that cut each dimension, innermost first.
    pub cuts: Vec<Sizes<MeshAxis>>,
    /// The axes along which blocks are repeated.
    pub repeats: Sizes<MeshAxis>,
}

impl Grid {
    /// `named` are the axes that make the `parts`, outermost first.
    pub fn new(
        shape: Sizes<usize>,
        mesh: &List<Int>,
        parts: &List<Int>,
        named: &[usize],
    ) -> Result<Self> {
        let (mesh, mut parts) = sizes(mesh).zip(sizes(parts)).ok_or_else(misfit)?;
        parts.resize(shape.len(), 1);
        if !(1..=MAX_REPLICAS).contains(&mesh.iter().copied().fold(1, usize::saturating_mul)) {
            let message =
                format_args!("a mesh must have from 1 to {MAX_REPLICAS} positions, got {mesh:?}");
            return Err(Error::invalid("limit", message));
        }
        let is_long = |axis: &usize| mesh.get(*axis) != Some(&1);
        let axis = |at: usize| MeshAxis { size: mesh[at], step: mesh[at + 1..].iter().product() };
        let mut unused: Sizes<usize> = (0..mesh.len()).filter(is_long).collect();
        let mut named = named.iter().copied().filter(is_long);
        let cut = |&count: &usize| {
            let mut axes = Sizes::new();
            while volume(&axes) != count {
                let next = named.next()?;
                unused.remove(unused.iter().position(|&axis| axis == next)?);
                axes.insert(0, axis(next));
            }
            Some(axes)
        };
        let cuts = parts.iter().map(cut).collect::<Option<_>>().ok_or_else(misfit)?;
        Ok(Self { shape, cuts, repeats: unused.into_iter().map(axis).collect() })
    }

    pub fn positions(&self) -> usize {
        self.cuts.iter().chain([&self.repeats]).map(|axes| volume(axes)).product()
    }

    /// The block at a position.
    pub fn region(&self, position: usize) -> Region {
        let along = |(&length, axes): (&usize, &Sizes<MeshAxis>)| {
            let outer =
                |block, axis: &MeshAxis| block * axis.size + position / axis.step % axis.size;
            let block = axes.iter().rev().fold(0, outer);
            block * length..(block + 1) * length
        };
        self.shape.iter().zip(&self.cuts).map(along).collect()
    }

    /// The first position that holds the block with this region.
    pub fn holder(&self, block: &Region) -> usize {
        let mut position = 0;
        for (range, axes) in block.iter().zip(&self.cuts) {
            let mut index = range.start / range.len();
            for axis in axes {
                position += index % axis.size * axis.step;
                index /= axis.size;
            }
        }
        position
    }
}

fn volume(axes: &[MeshAxis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

/// With the whole array cut into boxes of this shape: those that `region` overlaps, in row-major order.
pub(super) fn overlapped<'a>(
    region: &Region,
    shape: &'a [usize],
) -> impl ExactSizeIterator<Item = Region> + use<'a> {
    let reach = |(range, &length): (&Range<usize>, &usize)| {
        range.start / length..range.end.div_ceil(length)
    };
    let indices: Region = region.iter().zip(shape).map(reach).collect();
    (0..indices.iter().map(Range::len).fold(1, usize::saturating_mul)).map(move |mut number| {
        let mut found = indices.clone();
        for (range, length) in found.iter_mut().zip(shape).rev() {
            let index = range.start + number % range.len();
            number /= range.len();
            *range = index * length..(index + 1) * length;
        }
        found
    })
}
