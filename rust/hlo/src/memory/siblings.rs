//! XLA fuses neighbouring ops that read the same array, or each other's results, into one op with
//! several results. Each array is then read once, or not at all.

use std::collections::HashSet;

use super::steps::{StepId, Steps};
use crate::graph::{Code, Graph};
use crate::{Amount, products};

/// Returns for each step, by its position in the order, the bytes that it need not read again.
pub fn saved_reads(graph: &Graph, fused: &Steps, order: &[StepId]) -> Vec<Amount> {
    // What the current fusion has read or made, and what it has reduced. A reduction is only
    // complete when its fusion ends.
    let (mut at_hand, mut reduced) = (HashSet::new(), HashSet::new());
    let saved = |&id: &StepId| {
        let step = &fused.steps[id];
        let op = &graph.ops[step.op];
        let product = products::of(graph, op).filter(|_| !step.is_early_cast);
        let joins = match (op.code, product) {
            (_, Some(product)) => product.is_on_vector_unit,
            (Code::Elementwise | Code::Convert | Code::Reduce, _) => true,
            // A transfer runs beside the fusion.
            (Code::ToHost | Code::ToDevice, _) => return 0,
            (code, _) if code.is_collective() => return 0,
            _ => false,
        };
        if !joins || step.reads.iter().any(|buffer| reduced.contains(buffer)) {
            at_hand.clear();
            reduced.clear();
        }
        let bytes = |buffer: &usize| fused.buffers[*buffer].bytes;
        let read = step.moved - step.makes.iter().map(bytes).sum::<Amount>();
        // A step that reads less than a buffer holds takes a slice of it.
        let whole = || step.reads.iter().filter(|buffer| bytes(buffer) <= read);
        let saved: Amount = whole().filter(|&buffer| at_hand.contains(buffer)).map(bytes).sum();
        if joins {
            at_hand.extend(whole().copied());
        }
        if op.code == Code::Reduce || joins && product.is_some_and(|each| each.depth > 1) {
            reduced.extend(step.makes.iter().copied());
        } else if joins || op.code == Code::Product {
            at_hand.extend(step.makes.iter().copied());
        }
        saved.min(read.max(0))
    };
    order.iter().map(saved).collect()
}
