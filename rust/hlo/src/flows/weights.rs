//! Arguments as the program's weights: which are multiplied, and which arrays hold them gathered.

use std::collections::{HashSet, VecDeque};

use super::MAX_VISITS;
use crate::graph::{Code, ENTRY, Graph, Op, Use, ValueId};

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

/// Whether the rows of an argument, perhaps scaled or shifted, are all multiplied by one weight.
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

/// Of a value, or of what is computed from it element by element.
fn any_use(graph: &Graph, start: ValueId, is_wanted: impl Fn(&Op, usize) -> bool) -> bool {
    let (mut seen, mut waiting) = (HashSet::from([start]), VecDeque::from([start]));
    while let Some(value) = waiting.pop_front().filter(|_| seen.len() < MAX_VISITS) {
        for &used in &graph.values[value].uses {
            let mut next = graph.renamed(used).unwrap_or_default();
            if let Use::Input(user, position) = used {
                let op = &graph.ops[user];
                if is_wanted(op, position) {
                    return true;
                }
                if matches!(op.code, Code::Elementwise | Code::Convert | Code::AllGather) {
                    next.extend(&op.results);
                }
            }
            waiting.extend(next.into_iter().filter(|&each| seen.insert(each)));
        }
    }
    false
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
