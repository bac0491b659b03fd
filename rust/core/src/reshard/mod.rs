//! From a checked reshard to its copies.
//!
//! Stacked shards are mostly one transposition (`stacked`). Otherwise each shard of the target gets a
//! piece from each shard of the source that it overlaps (`pieces`), through a stage if they are small
//! (`staged`).

mod grid;
mod pieces;
mod stacked;
mod staged;

use xlaops_copy::{PlanError, Source, Threads, Tuning, copy, fill_each};

use crate::error::Result;
use crate::op::{Argument, Op};
use crate::shuffle::{dense_strides, misfit, result_shape, sizes};
use crate::values::Maybe::Known;
use grid::Grid;
use pieces::{Sources, Target};
use staged::Staging;

/// The memory of one shard of the source, or of all of them stacked.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub source: Source<'a>,
    /// In bytes.
    pub strides: &'a [isize],
}

#[derive(Clone, Copy)]
pub enum ShardsMemory<'a> {
    Stacked(Strided<'a>),
    Listed(&'a [Strided<'a>]),
}

/// C-contiguous memory for the shards of the target.
pub enum TargetsMemory<'a> {
    Stacked(&'a mut [u8]),
    /// Some positions of its mesh, and a shard for each.
    Listed(Vec<(usize, &'a mut [u8])>),
}

pub struct Reshard {
    source: Grid,
    target: Grid,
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
        let old_shape = sizes(&shard.shape).ok_or_else(misfit)?;
        Ok(Reshard {
            source: Grid::new(old_shape, old_mesh, old_parts, axes[0])?,
            target: Grid::new(shape, new_mesh, new_parts, axes[1])?,
        })
    }
}

impl Reshard {
    /// How many shards the target has.
    pub fn count(&self) -> usize {
        self.target.positions()
    }

    /// The shape of each.
    pub fn shape(&self) -> &[usize] {
        &self.target.shape
    }

    /// Fills `targets` with elements of `width` bytes.
    pub fn copy(
        &self,
        shards: ShardsMemory,
        targets: TargetsMemory,
        width: usize,
        tuning: &Tuning,
        threads: Threads,
    ) -> std::result::Result<(), PlanError> {
        if width == 0 || self.shape().contains(&0) {
            return Ok(());
        }
        let bytes = width * self.shape().iter().product::<usize>();
        let listed = match targets {
            TargetsMemory::Listed(listed) => listed,
            TargetsMemory::Stacked(all) => {
                if let ShardsMemory::Stacked(Strided { source, strides }) = shards
                    && let Some(plan) = stacked::plan(&self.source, strides, &self.target, width)
                {
                    return copy(&plan, source, all, tuning, threads);
                }
                all.chunks_mut(bytes).enumerate().collect()
            }
        };
        let (sources, strides) =
            (Sources { grid: &self.source, shards, width }, dense_strides(self.shape(), width));
        let place = |(position, bytes)| Target {
            region: self.target.region(position),
            strides: &strides,
            bytes,
        };
        let mut targets: Vec<Target> = listed.into_iter().map(place).collect();
        let staging = Staging::new(&sources, self.shape());
        if staging.pays(&mut targets) {
            return staging.fill(&mut targets, tuning, threads);
        }
        let all = bytes * targets.len();
        fill_each(&mut targets, all, tuning, threads, |target, tuning, threads| {
            sources.fill(target, tuning, threads)
        })
    }
}
