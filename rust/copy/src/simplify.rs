//! Turns a checked plan into the shortest loop nest that does the same.

use smallvec::SmallVec;

use crate::plan::{Axis, Plan};

/// The two buffers, as an index into a pair of strides or offsets.
pub(crate) type Side = usize;
pub(crate) const SOURCE: Side = 0;
pub(crate) const TARGET: Side = 1;

/// One number for each loop of a nest.
pub(crate) type PerLoop = SmallVec<[usize; 8]>;
pub(crate) type Loops = SmallVec<[Loop; 8]>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    pub size: usize,
    pub strides: [isize; 2],
    /// The side on which the stride multiplies a member's id, not the loop's index.
    pub by_member: Option<Side>,
}

impl Loop {
    fn new(axis: Axis, by_member: Option<Side>) -> Self {
        Self { size: axis.size, strides: [axis.source_stride, axis.target_stride], by_member }
    }

    #[inline]
    pub fn offset(&self, side: Side, index: usize, group: &[usize]) -> isize {
        let steps = if self.by_member == Some(side) { group[index] } else { index };
        steps as isize * self.strides[side]
    }

    /// Whether this loop carries on, on one side, where `bytes` contiguous bytes end.
    pub fn continues(&self, side: Side, bytes: usize) -> bool {
        self.by_member != Some(side) && self.strides[side] == bytes as isize
    }

    fn fuses_with(&self, outer: &Loop) -> bool {
        let chained = |side: Side| {
            self.strides[side].checked_mul(self.size as isize) == Some(outer.strides[side])
        };
        self.by_member.is_none() && outer.by_member.is_none() && chained(SOURCE) && chained(TARGET)
    }
}

/// A loop nest that runs once for each group.
pub(crate) struct Nest {
    /// In the target's order, innermost first. Loop 0 is over the bytes of a run: the longest
    /// stretch that is contiguous on both sides.
    pub loops: Loops,
    members: SmallVec<[usize; 16]>,
    group_size: usize,
}

impl Nest {
    pub fn new(plan: &Plan) -> Self {
        let mut all: Loops = plan.block.iter().map(|&axis| Loop::new(axis, None)).collect();
        let mut members = &plan.members[..];
        let group_size = plan.sender.size;
        if members.iter().enumerate().all(|(position, &id)| position == id) {
            all.extend(consecutive_groups(plan));
            members = &members[..group_size];
        } else if group_size == 1 {
            // Members that only send to themselves may do so in any order.
            all.extend(consecutive_groups(plan));
            members = &members[..1];
        } else {
            all.push(Loop::new(plan.sender, Some(SOURCE)));
            all.push(Loop::new(plan.receiver, Some(TARGET)));
        }
        all.sort_unstable_by_key(|axis| axis.strides[TARGET]);

        let mut loops: Loops = SmallVec::new();
        loops.push(Loop { size: plan.width, strides: [1, 1], by_member: None });
        for outer in all.iter().filter(|axis| axis.size > 1) {
            match loops.last_mut() {
                Some(inner) if inner.fuses_with(outer) => inner.size *= outer.size,
                _ => loops.push(*outer),
            }
        }
        Self { loops, members: members.into(), group_size }
    }

    pub fn run(&self) -> usize {
        self.loops[0].size
    }

    /// The steps of these loops, taken as one.
    pub fn volume(&self, loops: &[usize]) -> usize {
        loops.iter().map(|&index| self.loops[index].size).product()
    }

    /// The loops in each side's memory order, innermost first.
    pub fn orders(&self) -> [PerLoop; 2] {
        let target_order: PerLoop = (0..self.loops.len()).collect();
        let mut source_order = target_order.clone();
        source_order[1..].sort_unstable_by_key(|&index| {
            let axis = &self.loops[index];
            // A broadcast loop reads nothing new, so it cannot lengthen a read.
            (axis.strides[SOURCE] == 0, axis.strides[SOURCE].unsigned_abs())
        });
        [source_order, target_order]
    }

    pub fn group_count(&self) -> usize {
        self.members.len() / self.group_size
    }

    pub fn group(&self, index: usize) -> &[usize] {
        &self.members[index * self.group_size..][..self.group_size]
    }

    pub fn bytes(&self) -> usize {
        self.loops.iter().map(|axis| axis.size).product::<usize>() * self.group_count()
    }
}

/// Groups of consecutive ids need no look-up: they are one more loop.
fn consecutive_groups(plan: &Plan) -> [Loop; 3] {
    let group_size = plan.sender.size;
    // These can wrap only if there is one group, and a loop of size 1 is dropped.
    let groups = Axis {
        size: plan.members.len() / group_size,
        source_stride: plan.sender.source_stride.wrapping_mul(group_size as isize),
        target_stride: plan.receiver.target_stride.wrapping_mul(group_size as isize),
    };
    [plan.sender, plan.receiver, groups].map(|axis| Loop::new(axis, None))
}
