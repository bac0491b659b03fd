//! From a collective's `movement` to a plan for the copy engine.

use smallvec::SmallVec;
use xlaops_copy::{Axis, Plan};

use crate::error::{Error, Result};
use crate::op::{Argument, Op};
use crate::values::Maybe::Known;
use crate::values::{Int, List};

/// The `movement` of a spec, with its expressions worked out.
pub(crate) struct Movement {
    pub groups: List<List<Int>>,
    pub split: Option<Int>,
    pub concat: Int,
}

/// An array that holds one tensor for each replica along its first dimension.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub shape: &'a [usize],
    /// In bytes.
    pub strides: &'a [isize],
    pub width: usize,
}

/// A collective among replicas that share a host.
pub struct Shuffle {
    /// Of the result, which is C-contiguous and has the replica dimension first.
    pub shape: SmallVec<[usize; 6]>,
    pub plan: Plan,
}

impl Op {
    /// Checks a call whose tensor is one replica's part of `stacked`, and plans its copy.
    pub fn plan_shuffle(&self, arguments: &[Argument], stacked: Layout) -> Result<Shuffle> {
        let replicas = stacked.shape.first().copied().unwrap_or(0);
        let num_replicas = Known(replicas as i64);
        let results = self.infer(arguments, num_replicas)?;
        let movement =
            self.movement.map(|movement| movement(arguments, num_replicas)).transpose()?;
        let sizes =
            results.iter().flat_map(|result| result.shape.items()).map(|size| size.to_usize());
        let shape = [Some(replicas)].into_iter().chain(sizes).collect();
        let shuffle =
            movement.zip(shape).and_then(|(movement, shape)| plan(&movement, stacked, shape));
        shuffle.ok_or_else(|| {
            Error::invalid("missing_check", "the op's movement does not fit its result")
        })
    }
}

fn plan(movement: &Movement, stacked: Layout, shape: SmallVec<[usize; 6]>) -> Option<Shuffle> {
    // A result too large for these is refused when it is allocated, before the plan is used.
    let mut target_strides: SmallVec<[isize; 6]> =
        SmallVec::from_elem(stacked.width as isize, shape.len());
    for d in (1..shape.len()).rev() {
        target_strides[d - 1] = target_strides[d].wrapping_mul(shape[d] as isize);
    }
    let dimensions = stacked.shape.iter().zip(stacked.strides).zip(&target_strides);
    let mut axes = dimensions.map(|((&size, &source_stride), &target_stride)| Axis {
        size,
        source_stride,
        target_stride,
    });
    let replica = axes.next()?;
    let mut block: SmallVec<[Axis; 6]> = axes.collect();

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
    Some(Shuffle { shape, plan: Plan { width: stacked.width, block, sender, receiver, members } })
}
