//! From a checked collective or transpose to a plan for the copy engine.

use smallvec::SmallVec;
use xlaops_copy::{Axis, Plan, Prepared};

use crate::error::{Error, Result};
use crate::movement::Movement;
use crate::op::{Argument, Op};
use crate::values::Maybe::{Known, Unknown};
use crate::values::{Int, List, Tensors};

/// One number for each dimension.
pub(crate) type Sizes<T> = SmallVec<[T; 6]>;

/// How an array lies in memory.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub shape: &'a [usize],
    /// In bytes.
    pub strides: &'a [isize],
    pub width: usize,
}

/// A copy that fills a C-contiguous result.
pub struct Shuffle {
    /// Of the result. A collective's has the replica dimension first.
    pub shape: Sizes<usize>,
    pub plan: Prepared,
}

impl Op {
    /// Checks a call whose tensor is one replica's part of `stacked`, and plans its copy.
    pub fn plan_shuffle(&self, arguments: &[Argument], stacked: Layout) -> Result<Shuffle> {
        let replicas = stacked.shape.first().copied().unwrap_or(0);
        let num_replicas = Known(replicas as i64);
        let mut shape = result_shape(&self.infer(arguments, num_replicas)?)?;
        shape.insert(0, replicas);
        let movement =
            self.movement.map(|movement| movement(arguments, num_replicas)).transpose()?;
        movement.and_then(|movement| collective(&movement, stacked, shape)).ok_or_else(misfit)
    }

    /// Checks a call whose arguments are `array` and its new order of axes, and plans its copy.
    pub fn plan_transpose(&self, arguments: &[Argument], array: Layout) -> Result<Shuffle> {
        let shape = result_shape(&self.infer(arguments, Unknown)?)?;
        let [_, Argument::Ints(axes)] = arguments else { return Err(misfit()) };
        transpose(axes.items(), array, shape).ok_or_else(misfit)
    }
}

pub(crate) fn misfit() -> Error {
    Error::invalid("missing_check", "the op's movement does not fit its result")
}

pub(crate) fn sizes(list: &List<Int>) -> Option<Sizes<usize>> {
    list.known()?.iter().map(|size| size.to_usize()).collect()
}

pub(crate) fn result_shape(results: &Tensors) -> Result<Sizes<usize>> {
    results.first().and_then(|result| sizes(&result.shape)).ok_or_else(misfit)
}

/// A result too large for these is refused when it is allocated, before a plan is used.
pub(crate) fn dense_strides(shape: &[usize], width: usize) -> Sizes<isize> {
    let mut strides = Sizes::from_elem(width as isize, shape.len());
    for d in (1..shape.len()).rev() {
        strides[d - 1] = strides[d].wrapping_mul(shape[d] as isize);
    }
    strides
}

fn transpose(axes: &[Int], array: Layout, shape: Sizes<usize>) -> Option<Shuffle> {
    let axis = |(axis, target_stride): (&Int, isize)| {
        let d = axis.known()?.checked_rem_euclid(array.shape.len() as i64)? as usize;
        Some(Axis { size: array.shape[d], source_stride: *array.strides.get(d)?, target_stride })
    };
    let block: Sizes<Axis> =
        axes.iter().zip(dense_strides(&shape, array.width)).map(axis).collect::<Option<_>>()?;
    let fills_result = block.iter().map(|axis| &axis.size).eq(&shape);
    fills_result.then(|| Shuffle { shape, plan: Prepared::new(&Plan::strided(array.width, block)) })
}

fn collective(movement: &Movement, stacked: Layout, shape: Sizes<usize>) -> Option<Shuffle> {
    let target_strides = dense_strides(&shape, stacked.width);
    let dimensions = stacked.shape.iter().zip(stacked.strides).zip(&target_strides);
    let mut axes = dimensions.map(|((&size, &source_stride), &target_stride)| Axis {
        size,
        source_stride,
        target_stride,
    });
    let replica = axes.next()?;
    let mut block: Sizes<Axis> = axes.collect();

    let groups = movement.groups.items();
    let size = groups.first()?.items().len();
    let mut receiver = Axis { size, source_stride: 0, ..replica };
    if let Some(split) = movement.split {
        let cut = block.get_mut(split.to_usize()?)?;
        cut.size = cut.size.checked_div(size)?;
        receiver.source_stride = cut.source_stride.wrapping_mul(cut.size as isize);
    }
    let joined = block.get(movement.concat.to_usize()?)?;
    let target_stride = joined.target_stride.wrapping_mul(joined.size as isize);
    let sender = Axis { size, target_stride, ..replica };

    // The plan must fill the result, or a new array would show what its memory held before.
    let concat = movement.concat.to_usize()?;
    let filled =
        block.iter().enumerate().map(|(d, axis)| axis.size * if d == concat { size } else { 1 });
    let members: SmallVec<_> =
        groups.iter().flat_map(List::items).map(|id| id.to_usize()).collect::<Option<_>>()?;
    if !filled.eq(shape[1..].iter().copied()) || members.len() != replica.size {
        return None;
    }
    let plan = Plan { width: stacked.width, block, sender, receiver, members };
    Some(Shuffle { shape, plan: Prepared::new(&plan) })
}
