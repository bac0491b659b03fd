//! A TPU runs a transfer beside a product that does not depend on it. So a weight that is gathered
//! arrives during the product before its own, and a gradient leaves during the one after.

use std::collections::HashSet;

use super::lifetimes::Span;
use super::steps::{BufferId, Role, Step, StepId, Steps};
use crate::Amount;

/// How many steps away the product may be.
const MAX_DISTANCE: usize = 64;

/// Extends the live ranges of the buffers that transfers read and make.
pub fn lengthen(steps: &Steps, order: &[StepId], spans: &mut [Span]) {
    let at = |time: usize| (time, &steps.steps[order[time]]);
    let bytes = |buffers: &[BufferId]| -> Amount {
        buffers.iter().map(|&each| steps.buffers[each].bytes).sum()
    };
    for (time, step) in (0..order.len()).map(at).filter(|each| each.1.role == Role::Transfer) {
        let (made, read) = (bytes(&step.makes), bytes(&step.reads));
        if made > read {
            let earlier = (0..time).rev().map(at);
            if let Some(start) = independent(step, earlier, |step| (&step.makes, &step.reads)) {
                step.makes.iter().for_each(|&buffer| spans[buffer].start = start);
            }
        } else if made < read {
            let later = (time + 1..order.len()).map(at);
            if let Some(last) = independent(step, later, |step| (&step.reads, &step.makes)) {
                step.reads.iter().for_each(|&each| spans[each].end = spans[each].end.max(last + 1));
            }
        }
    }
}

/// Returns the position of the nearest product or kernel, unless one of it and the transfer depends
/// on the other. `sides` gives a step's buffers on the side of the transfer, and those on the other.
fn independent<'a>(
    transfer: &'a Step,
    others: impl Iterator<Item = (usize, &'a Step)>,
    sides: impl Fn(&'a Step) -> (&'a Vec<BufferId>, &'a Vec<BufferId>),
) -> Option<usize> {
    let mut dependent: HashSet<_> = sides(transfer).1.iter().collect();
    for (time, step) in others.take(MAX_DISTANCE) {
        let (near, far) = sides(step);
        let is_dependent = near.iter().any(|buffer| dependent.contains(buffer));
        match step.role {
            Role::Long => return (!is_dependent).then_some(time),
            Role::Boundary => return None,
            _ if is_dependent => dependent.extend(far),
            _ => {}
        }
    }
    None
}
