//! Orders in which a region's steps could run.
//!
//! Each follows a plan, depth first or breadth first, but runs at once whatever frees memory or
//! lets a transfer start, and defers a preparation, such as the gathering of a weight, until a
//! step needs it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::steps::{BufferId, Role, StepId, Steps};
use crate::Amount;
use crate::flows::state::Pairs;

/// The readers of a buffer only get priority for freeing it once no more than this many are left.
const FEW_READERS: usize = 4;

struct Dependencies<'a> {
    steps: &'a Steps,
    before: Vec<Vec<StepId>>,
    after: Vec<Vec<StepId>>,
    readers: Vec<Vec<StepId>>,
    /// For each buffer, what its last reader frees.
    freed: Vec<Amount>,
    is_deferred: Vec<bool>,
}

pub fn candidates(steps: &Steps, donations: &Pairs) -> [Vec<StepId>; 2] {
    let all = Dependencies::of(steps, donations);
    [all.depth_first(), all.breadth_first()].map(|plan| all.defer(&all.greedy(&plan)))
}

impl<'a> Dependencies<'a> {
    fn of(steps: &'a Steps, donations: &Pairs) -> Self {
        let mut freed: Vec<_> = steps.buffers.iter().map(|each| each.bytes).collect();
        steps.parameters.iter().for_each(|&buffer| freed[buffer] = 0);
        for &argument in donations.iter().flatten() {
            freed[steps.parameters[argument]] = steps.buffers[steps.parameters[argument]].bytes;
        }
        let mut is_root = vec![false; steps.buffers.len()];
        for &buffer in &steps.roots {
            (freed[buffer], is_root[buffer]) = (0, true);
        }
        let mut after = vec![Vec::new(); steps.steps.len()];
        let mut readers = vec![Vec::new(); steps.buffers.len()];
        let (mut before, mut is_deferred) = (Vec::new(), Vec::<bool>::new());
        for (id, step) in steps.steps.iter().enumerate() {
            let mut makers: Vec<_> =
                step.reads.iter().filter_map(|&b| steps.buffers[b].maker).collect();
            makers.dedup();
            makers.iter().for_each(|&maker| after[maker].push(id));
            step.reads.iter().for_each(|&buffer| readers[buffer].push(id));
            before.push(makers);
            let made: Amount = step.makes.iter().map(|&buffer| steps.buffers[buffer].bytes).sum();
            // A step is not deferred if that keeps alive a temporary that is large beside its result.
            let can_wait = |&buffer: &BufferId| {
                let buffer = steps.buffers[buffer];
                buffer.bytes <= made / 64 || buffer.maker.is_none_or(|maker| is_deferred[maker])
            };
            let is_result = step.makes.iter().any(|&buffer| is_root[buffer]);
            is_deferred.push(step.is_preparation && !is_result && step.reads.iter().all(can_wait));
        }
        Dependencies { steps, before, after, readers, freed, is_deferred }
    }

    /// Returns for each step the length of the longest path to it.
    fn depths(&self) -> Vec<usize> {
        let mut depths = Vec::new();
        for (step, before) in self.before.iter().enumerate() {
            let deepest = before.iter().map(|&each| depths[each]).max().unwrap_or(0);
            depths.push(deepest + usize::from(!self.is_deferred[step]));
        }
        depths
    }

    fn breadth_first(&self) -> Vec<StepId> {
        let (depths, mut plan) = (self.depths(), self.depth_first());
        plan.sort_by_key(|&step| depths[step]);
        plan
    }

    /// Walks back from the results, and visits the deepest input of each step first.
    fn depth_first(&self) -> Vec<StepId> {
        let depths = self.depths();
        let results = self.steps.roots.iter().filter_map(|&root| self.steps.buffers[root].maker);
        let (mut plan, mut is_placed) = (Vec::new(), vec![false; self.before.len()]);
        for last in results.chain(0..self.before.len()) {
            self.place(last, &mut plan, &mut is_placed, |step| depths[step]);
        }
        plan
    }

    /// Adds a step to an order, after whatever it needs that is not yet there, most urgent first.
    fn place(
        &self,
        last: StepId,
        order: &mut Vec<StepId>,
        is_placed: &mut [bool],
        urgency: impl Fn(StepId) -> usize,
    ) {
        let mut stack = vec![(last, false)];
        while let Some((step, is_ready)) = stack.pop() {
            if is_ready {
                order.push(step);
            } else if !std::mem::replace(&mut is_placed[step], true) {
                stack.push((step, true));
                let start = stack.len();
                stack.extend(self.before[step].iter().rev().map(|&each| (each, false)));
                stack[start..].sort_by_key(|each| urgency(each.0));
            }
        }
    }

    fn greedy(&self, plan: &[StepId]) -> Vec<StepId> {
        let mut rank = vec![0; plan.len()];
        plan.iter().enumerate().for_each(|(at, &step)| rank[step] = at);
        let mut missing: Vec<_> = self.before.iter().map(Vec::len).collect();
        let mut unread: Vec<_> = self.readers.iter().map(Vec::len).collect();
        let entry = |step: StepId, unread: &[usize]| {
            let is_first = self.is_deferred[step] || self.starts_transfer(step);
            (is_first, is_first || self.gain(step, unread) > 0, Reverse(rank[step]))
        };
        let first = (0..plan.len()).filter(|&step| missing[step] == 0);
        let mut ready: BinaryHeap<_> = first.map(|step| entry(step, &unread)).collect();
        let (mut order, mut is_done) = (Vec::new(), vec![false; plan.len()]);
        while let Some((.., Reverse(at))) = ready.pop() {
            let step = plan[at];
            if std::mem::replace(&mut is_done[step], true) {
                continue;
            }
            order.push(step);
            let reads = &self.steps.steps[step].reads;
            reads.iter().for_each(|&buffer| unread[buffer] -= 1);
            self.after[step].iter().for_each(|&next| missing[next] -= 1);
            let nearly_free = reads.iter().filter(|&&buffer| unread[buffer] <= FEW_READERS);
            let changed =
                nearly_free.flat_map(|&buffer| &self.readers[buffer]).chain(&self.after[step]);
            let changed = changed.filter(|&&each| missing[each] == 0 && !is_done[each]);
            ready.extend(changed.map(|&each| entry(each, &unread)));
        }
        order
    }

    /// Whether a step is a transfer whose result is smaller than its operand, or makes that operand.
    fn starts_transfer(&self, id: StepId) -> bool {
        let bytes = |buffers: &[BufferId]| -> Amount {
            buffers.iter().map(|&each| self.steps.buffers[each].bytes).sum()
        };
        let shrinks = |&id: &StepId| {
            let step = &self.steps.steps[id];
            step.role == Role::Transfer && bytes(&step.makes) < bytes(&step.reads)
        };
        shrinks(&id) || matches!(&self.after[id][..], [next] if shrinks(next))
    }

    /// The memory that a step frees less what it takes. Readers share the freeing of a buffer.
    fn gain(&self, id: StepId, unread: &[usize]) -> Amount {
        let share = |&buffer: &BufferId| {
            let is_untouched = unread[buffer] == self.readers[buffer].len();
            let maker = self.steps.buffers[buffer].maker;
            let is_unmade = is_untouched && maker.is_some_and(|each| self.is_deferred[each]);
            if is_unmade { 0 } else { self.freed[buffer] / unread[buffer].max(1) as Amount }
        };
        let step = &self.steps.steps[id];
        let made = step.makes.iter().map(|&each| self.steps.buffers[each].bytes);
        step.reads.iter().map(share).sum::<Amount>() - made.sum::<Amount>()
    }

    fn defer(&self, order: &[StepId]) -> Vec<StepId> {
        let (mut later, mut is_placed) = (Vec::new(), vec![false; order.len()]);
        for &step in order.iter().filter(|&&step| !self.is_deferred[step]).chain(order) {
            self.place(step, &mut later, &mut is_placed, |_| 0);
        }
        later
    }
}
