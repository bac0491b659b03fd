//! Which arrays lie in the host's memory: all from a move there up to the move back.

use crate::graph::{Code, ENTRY, Graph, Use};

pub fn mark(graph: &mut Graph) {
    let moved = graph.ops.iter().filter(|op| op.code == Code::ToHost).map(|op| op.results[0]);
    let arguments = graph.regions[ENTRY].parameters.iter().copied();
    let mut reached: Vec<_> =
        arguments.filter(|&value| graph.array(value).is_on_host).chain(moved).collect();
    // XLA's own marks are reliable only on arguments.
    graph.values.iter_mut().for_each(|value| value.array.is_on_host = false);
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
