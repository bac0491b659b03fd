//! Which arrays lie in the host's memory, and which ops run on the host.
//!
//! An array stays there from a move to the host up to the move back. As in XLA's host offloader, an
//! op that computes on such an array runs on the host, and leaves its results there.

use crate::graph::{Code, ENTRY, Graph, Op, OpId, Use, ValueId};
use crate::proto::{Module, Shape};
use crate::summary::Gap;

const HOST_MEMORY: i64 = 5;

/// Returns a gap for each op that computes on the host.
pub fn mark(module: &Module, graph: &mut Graph) -> Vec<Gap> {
    drop_round_trips(graph);
    let moved = graph.ops.iter().filter(|op| op.code == Code::ToHost).map(|op| op.results[0]);
    // Only the module's signature says where an argument lies: its parameter does not.
    let shapes = module.signature.iter().flat_map(|signature| &signature.arguments);
    let is_there = |shape: &Shape| shape.layout.iter().any(|at| at.memory_space == HOST_MEMORY);
    let arguments = graph.regions[ENTRY].parameters.iter().zip(shapes);
    let arguments = arguments.filter(|(_, shape)| is_there(shape)).map(|(&value, _)| value);
    let mut reached: Vec<_> = arguments.chain(moved).collect();
    let mut computing = Vec::new();
    while let Some(value) = reached.pop() {
        if std::mem::replace(&mut graph.values[value].array.is_on_host, true) {
            continue;
        }
        for &used in &graph.values[value].uses {
            reached.extend(graph.renamed(used).unwrap_or_default());
            let Use::Input(id, position) = used else { continue };
            let op = &graph.ops[id];
            if keeps_on_host(op.code, position) {
                reached.push(op.results[0]);
            } else if computes_on(graph, op, value) {
                reached.extend(&op.results);
                computing.push(id);
            }
        }
    }
    // Once a program offloads, JAX places each result and saved value, also those that never left.
    for id in 0..graph.ops.len() {
        let op = &graph.ops[id];
        let is_on_host = || graph.array(op.inputs[0]).is_on_host;
        if op.code == Code::ToDevice && !is_on_host() || op.code == Code::ToHost && is_on_host() {
            bypass(graph, id);
        }
    }
    let gap = |id: OpId| {
        let op = &mut graph.ops[id];
        if matches!(op.code, Code::Product | Code::RaggedProduct) {
            // Its flops are not the chip's.
            op.code = Code::Other;
        }
        Gap { kind: "host compute", name: String::new(), place: op.place }
    };
    computing.into_iter().map(gap).collect()
}

/// Removes each move to the device whose array only goes back to the host. The partitioner's process
/// adds such moves after all that the host computes, wherever the results are wanted.
fn drop_round_trips(graph: &mut Graph) {
    for id in (0..graph.ops.len()).rev() {
        let op = &graph.ops[id];
        let goes_back = |used: &Use| match *used {
            Use::Input(user, _) => graph.ops[user].code == Code::ToHost,
            Use::Root(..) => false,
        };
        if op.code == Code::ToDevice && graph.values[op.results[0]].uses.iter().all(goes_back) {
            bypass(graph, id);
        }
    }
}

/// The users of a move get its input, and what is left of it is a barrier that nothing passes.
fn bypass(graph: &mut Graph, id: OpId) {
    let op = &mut graph.ops[id];
    let (input, result) = (op.inputs.remove(0), op.results.remove(0));
    op.code = Code::Barrier;
    graph.values[input].uses.retain(|&used| used != Use::Input(id, 0));
    for used in std::mem::take(&mut graph.values[result].uses) {
        graph.values[input].uses.push(used);
        match used {
            Use::Root(region, position) => graph.regions[region].roots[position] = input,
            Use::Input(user, position) => {
                graph.ops[user].inputs[position] = input;
                for &region in &graph.ops[user].regions {
                    let arguments = graph.regions[region].arguments.iter_mut();
                    arguments.filter(|value| **value == result).for_each(|value| *value = input);
                }
            }
        }
    }
}

/// Whether an op only rearranges this input, which needs no arithmetic.
fn keeps_on_host(code: Code, position: usize) -> bool {
    use Code::*;
    match code {
        Reshape | Transpose | Broadcast | Slice | DynamicSlice => position == 0,
        Update => position < 2,
        Rearrange => true,
        _ => false,
    }
}

/// Whether an op runs on the host because this input is there. A scalar or an index that comes
/// from the host does not take larger arrays with it.
fn computes_on(graph: &Graph, op: &Op, input: ValueId) -> bool {
    use Code::*;
    let size = |value: ValueId| graph.array(value).elements();
    let computes = matches!(
        op.code,
        Elementwise | Convert | Gather | Scatter | Product | RaggedProduct | Reduce | Other
    );
    computes && op.inputs.iter().all(|&other| size(other) <= size(input))
}
