//! Which arrays lie in the host's memory: all from a move there up to the move back.

use crate::graph::{Code, ENTRY, Graph, OpId, Use};
use crate::proto::{Module, Shape};

const HOST_MEMORY: i64 = 5;

pub fn mark(module: &Module, graph: &mut Graph) {
    let moved = graph.ops.iter().filter(|op| op.code == Code::ToHost).map(|op| op.results[0]);
    // Only the module's signature says where an argument lies: its parameter does not.
    let shapes = module.signature.iter().flat_map(|each| &each.arguments);
    let is_there = |shape: &Shape| shape.layout.iter().any(|at| at.memory_space == HOST_MEMORY);
    let arguments = graph.regions[ENTRY].parameters.iter().zip(shapes);
    let arguments = arguments.filter(|(_, shape)| is_there(shape)).map(|(&value, _)| value);
    let mut reached: Vec<_> = arguments.chain(moved).collect();
    while let Some(value) = reached.pop() {
        if std::mem::replace(&mut graph.values[value].array.is_on_host, true) {
            continue;
        }
        for &used in &graph.values[value].uses {
            reached.extend(graph.renamed(used).unwrap_or_default());
            if let Use::Input(op, position) = used
                && stays(graph.ops[op].code, position)
            {
                reached.push(graph.ops[op].results[0]);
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
                    arguments.filter(|each| **each == result).for_each(|each| *each = input);
                }
            }
        }
    }
}

fn stays(code: Code, position: usize) -> bool {
    use Code::*;
    match code {
        Reshape | Transpose | Broadcast | Slice | DynamicSlice => position == 0,
        Update => position < 2,
        Rearrange => true,
        _ => false,
    }
}
