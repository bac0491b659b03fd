//! Which arrays lie in the host's memory: all from a move there up to the move back.

use crate::graph::{Code, ENTRY, Graph, Use};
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
    // JAX places every saved value of an offloading policy, also those that never left.
    for op in &mut graph.ops {
        let is_on_host = || graph.values[op.inputs[0]].array.is_on_host;
        if op.code == Code::ToDevice && !is_on_host() || op.code == Code::ToHost && is_on_host() {
            op.code = Code::Reshape;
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
