//! What to copy, and the proof that it stays inside the buffers.

use smallvec::{SmallVec, smallvec};

/// One loop of a copy. Strides are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub size: usize,
    pub source_stride: isize,
    pub target_stride: isize,
}

/// A strided copy from every member of a group to every member of that group.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The bytes in one element.
    pub width: usize,
    /// The block that one sender hands to one receiver.
    pub block: SmallVec<[Axis; 6]>,
    /// Steps through the source by member id, and through the target by position in the group.
    pub sender: Axis,
    /// Steps through the source by position in the group, and through the target by member id.
    pub receiver: Axis,
    /// The member ids, one group after another. They must be `0..len` in some order.
    pub members: SmallVec<[usize; 16]>,
}

/// The bytes to read. Strides may be negative, so the first element need not be the first byte.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub bytes: &'a [u8],
    pub origin: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("the copy's groups do not hold each member once")]
    Groups,
    #[error("the copy reads outside its source")]
    ReadOutside,
    #[error("the copy writes outside its target")]
    WriteOutside,
    #[error("the copy writes a byte twice")]
    WriteTwice,
}

impl Plan {
    /// A copy with no groups.
    pub fn strided(width: usize, block: SmallVec<[Axis; 6]>) -> Self {
        let alone = Axis { size: 1, source_stride: 0, target_stride: 0 };
        Self { width, block, sender: alone, receiver: alone, members: smallvec![0] }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.width == 0 || self.members.is_empty() || self.block.iter().any(|axis| axis.size == 0)
    }

    /// With `Reach::check`, everything that the kernels rely on, for a plan that is not empty.
    pub(crate) fn check(&self) -> Result<Reach, PlanError> {
        self.check_groups()?;
        let [before, after] = self.reads().ok_or(PlanError::ReadOutside)?;
        Ok(Reach { before, after, written: self.check_writes()? })
    }

    fn check_groups(&self) -> Result<(), PlanError> {
        let count = self.members.len();
        if self.sender.size != self.receiver.size || !count.is_multiple_of(self.sender.size) {
            return Err(PlanError::Groups);
        }
        let mut seen: SmallVec<[bool; 64]> = SmallVec::from_elem(false, count);
        for &member in &self.members {
            match seen.get_mut(member) {
                Some(seen @ false) => *seen = true,
                _ => return Err(PlanError::Groups),
            }
        }
        Ok(())
    }

    fn over_all_members(&self, axis: Axis) -> Axis {
        Axis { size: self.members.len(), ..axis }
    }

    /// How far the reads go before the origin, and after it.
    fn reads(&self) -> Option<[usize; 2]> {
        let mut sides = [0, self.width];
        for axis in self.block.iter().chain(&[self.over_all_members(self.sender), self.receiver]) {
            let reach = axis.source_stride.unsigned_abs().checked_mul(axis.size - 1)?;
            let side = &mut sides[usize::from(axis.source_stride >= 0)];
            *side = side.checked_add(reach).filter(|&side| isize::try_from(side).is_ok())?;
        }
        Some(sides)
    }

    /// Each axis must step past all that the narrower ones cover, so threads never share a byte.
    fn check_writes(&self) -> Result<usize, PlanError> {
        let mut axes: SmallVec<[Axis; 8]> = SmallVec::from_slice(&self.block);
        axes.extend_from_slice(&[self.sender, self.over_all_members(self.receiver)]);
        axes.sort_unstable_by_key(|axis| axis.target_stride);
        let mut covered = self.width;
        for axis in axes.iter().filter(|axis| axis.size > 1) {
            let stride = usize::try_from(axis.target_stride).or(Err(PlanError::WriteOutside))?;
            if stride < covered {
                return Err(PlanError::WriteTwice);
            }
            covered = (stride.checked_mul(axis.size - 1))
                .and_then(|reach| reach.checked_add(covered))
                .ok_or(PlanError::WriteOutside)?;
        }
        isize::try_from(covered).map(|_| covered).or(Err(PlanError::WriteOutside))
    }
}

/// The bytes that a plan reads before its source's origin and from there on, and that it may write.
pub(crate) struct Reach {
    before: usize,
    after: usize,
    written: usize,
}

impl Reach {
    #[inline]
    pub fn check(&self, source: Source, target_len: usize) -> Result<(), PlanError> {
        let rest = source.bytes.len().checked_sub(source.origin);
        if self.before > source.origin || rest.is_none_or(|rest| self.after > rest) {
            return Err(PlanError::ReadOutside);
        }
        if self.written > target_len { Err(PlanError::WriteOutside) } else { Ok(()) }
    }
}
