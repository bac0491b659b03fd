//! Arguments as the program's weights: which are multiplied, and which arrays hold them gathered.

use std::collections::HashSet;

use crate::graph::{Code, ENTRY, Graph, Use, ValueId};

/// The value of which this is a piece, a cast or a rearrangement.
fn source(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let op = graph.maker(value);
    let is_moved = op.code.only_moves() || op.code == Code::Broadcast;
    if is_moved || op.code == Code::AllGather || op.raw.opcode == "collective-permute" {
        return op.inputs.get(graph.values[value].index).copied();
    }
    graph.original(value)
}

/// A value and its sources, back to where it was computed or passed in.
pub fn sources(graph: &Graph, value: ValueId) -> impl Iterator<Item = ValueId> {
    std::iter::successors(Some(value), |&value| source(graph, value))
}

fn argument(graph: &Graph, value: ValueId) -> Option<usize> {
    let first = sources(graph, value).last()?;
    let op = graph.maker(first);
    (op.code == Code::Parameter && op.within == ENTRY).then(|| graph.values[first].index)
}

/// The arguments that a product, a kernel or a lookup reads.
pub fn multiplied(graph: &Graph) -> HashSet<usize> {
    use Code::*;
    let readers = graph.ops.iter();
    let readers = readers.filter(|op| matches!(op.code, Product | RaggedProduct | Kernel | Gather));
    readers.flat_map(|op| &op.inputs).filter_map(|&input| argument(graph, input)).collect()
}

/// How many layers' gathered weights an array holds: 0, 1, or the steps of a loop over it.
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

/// What each step writes into this result of a loop.
pub fn stacked(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let op = graph.maker(value);
    (op.code == Code::Loop).then_some(())?;
    let last = graph.maker(graph.regions[op.regions[0]].roots[graph.values[value].index]);
    (last.code == Code::Update).then(|| last.inputs[1])
}

fn first_size(graph: &Graph, value: ValueId) -> u64 {
    graph.array(value).sizes.first().map_or(1, |&size| size as u64)
}
