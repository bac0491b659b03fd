//! Arguments as the program's weights: which are multiplied, and which arrays hold them gathered.

use std::collections::HashSet;

use super::state::State;
use super::{breadth_first, elementwise_users, propagate};
use crate::graph::{Code, ENTRY, Graph, Op, Use, ValueId};

/// Returns the value of which this is a slice, a cast or a rearrangement.
fn source(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let op = graph.maker(value);
    let is_moved = op.code.only_moves() || op.code == Code::Broadcast;
    if is_moved || op.code == Code::AllGather || op.raw.opcode == "collective-permute" {
        return op.inputs.get(graph.values[value].index).copied();
    }
    graph.original(value)
}

/// Yields a value and its sources, back to where it was computed or passed in.
pub fn sources(graph: &Graph, value: ValueId) -> impl Iterator<Item = ValueId> {
    std::iter::successors(Some(value), |&value| source(graph, value))
}

pub fn position_of_argument(graph: &Graph, value: ValueId) -> Option<usize> {
    let op = graph.maker(value);
    (op.code == Code::Parameter && op.within == ENTRY).then(|| graph.values[value].index)
}

/// Returns the argument of which this value is a slice, a cast or a rearrangement.
fn argument(graph: &Graph, value: ValueId) -> Option<usize> {
    position_of_argument(graph, sources(graph, value).last()?)
}

/// Tells for each value whether a product or a lookup went into it. None goes into a weight,
/// however it is cast or quantized.
pub fn activations(graph: &Graph) -> Vec<bool> {
    use Code::*;
    propagate(graph, |value, operands: &[bool]| {
        let is_computed =
            matches!(graph.maker(value).code, Product | RaggedProduct | Kernel | Gather);
        graph.array(value).elements() > 1 && (is_computed || operands.contains(&true))
    })
}

/// Tells whether a value goes into the new version of an argument, as an optimizer's update does.
pub fn is_update(graph: &Graph, value: ValueId, state: &State) -> bool {
    let is_state = |used: &Use| matches!(*used, Use::Root(ENTRY, k) if state.updates[k].is_some());
    breadth_first(value, |value| elementwise_users(graph, value))
        .any(|value| graph.values[value].uses.iter().any(is_state))
}

/// Returns the arguments that a product, a kernel or a lookup reads.
pub fn multiplied(graph: &Graph) -> HashSet<usize> {
    use Code::*;
    let readers = graph.ops.iter();
    let readers = readers.filter(|op| matches!(op.code, Product | RaggedProduct | Kernel | Gather));
    readers.flat_map(|op| &op.inputs).filter_map(|&input| argument(graph, input)).collect()
}

/// Tells whether the rows of an argument, perhaps scaled or shifted, are all multiplied by one weight.
pub fn is_batch(graph: &Graph, parameter: ValueId) -> bool {
    let own = graph.values[parameter].index;
    any_use(graph, parameter, |op, position| match (op.code, position) {
        (Code::Product, 0 | 1) => {
            let ties_rows = op.raw.dot.iter().any(|dot| {
                let left = [&dot.left_contracting, &dot.left_batch];
                let right = [&dot.right_contracting, &dot.right_batch];
                [left, right][position].iter().any(|dimensions| dimensions.contains(&0))
            });
            !ties_rows && argument(graph, op.inputs[1 - position]).is_some_and(|each| each != own)
        }
        _ => false,
    })
}

/// Looks at the uses of a value, and of what is computed from it element by element.
fn any_use(graph: &Graph, start: ValueId, is_wanted: impl Fn(&Op, usize) -> bool) -> bool {
    let next = |value: ValueId| {
        let mut users = elementwise_users(graph, value);
        // These would move the first dimension, which holds the rows.
        users.retain(|&user| {
            !matches!(graph.maker(user).code, Code::Reshape | Code::Transpose | Code::DynamicSlice)
        });
        users
    };
    let mut uses = breadth_first(start, next).flat_map(|value| &graph.values[value].uses);
    uses.any(|&used| matches!(used, Use::Input(user, k) if is_wanted(&graph.ops[user], k)))
}

/// Counts the layers whose gathered weights an array holds: 0, 1, or the steps of a loop over it.
pub fn gathered_layers(graph: &Graph, value: ValueId) -> u64 {
    let is_gathered = |value| {
        argument(graph, value).is_some()
            && sources(graph, value).any(|each| graph.maker(each).code == Code::AllGather)
    };
    if let Some(piece) = stacked(graph, value) {
        return if is_gathered(piece) { first_size(graph, value) } else { 0 };
    }
    if !is_gathered(value) {
        return 0;
    }
    let is_sliced = |&inside: &ValueId| {
        graph.values[inside].uses.iter().any(|used| match *used {
            Use::Input(op, _) => graph.ops[op].code == Code::DynamicSlice,
            Use::Root(..) => false,
        })
    };
    let uses = graph.values[value].uses.iter();
    let inside: Vec<_> = uses.filter_map(|&used| graph.renamed(used)).flatten().collect();
    if inside.iter().any(is_sliced) { first_size(graph, value) } else { 1 }
}

/// Returns what each step writes into this result of a loop.
pub fn stacked(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let op = graph.maker(value);
    (op.code == Code::Loop).then_some(())?;
    let last = graph.maker(graph.regions[op.regions[0]].roots[graph.values[value].index]);
    (last.code == Code::Update).then(|| last.inputs[1])
}

pub fn first_size(graph: &Graph, value: ValueId) -> u64 {
    graph.array(value).sizes.first().map_or(1, |&size| size as u64)
}
