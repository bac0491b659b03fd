//! What becomes of a sum across devices.

use super::{Path, all_paths};
use crate::graph::{Code, Graph, Op, RegionId, Use};

/// Tells whether its result is only ever used in a wider type.
pub fn is_widened(graph: &Graph, sum: &Op) -> bool {
    let bits = graph.array(sum.results[0]).bits;
    all_paths(graph, (sum.results[0], ()), |_, (), used| {
        if let Some(values) = graph.renamed(used) {
            return Path::Continues(values, ());
        }
        let Use::Input(user, position) = used else { return Path::Fails };
        let op = &graph.ops[user];
        let widens = op.code == Code::Convert && graph.array(op.results[0]).bits > bits;
        if widens && graph.array(op.results[0]).is_float() {
            Path::Matches
        } else if passes_on(graph, op, position) || op.code.is_collective() {
            Path::Continues(op.results.clone(), ())
        } else {
            Path::Fails
        }
    })
}

/// Returns the body of a loop that does nothing with this sum but add it up over its steps.
pub fn accumulating_loop(graph: &Graph, sum: &Op) -> Option<RegionId> {
    let mut found = None;
    // The state is the loop whose steps lie along the first dimension, once that has ended.
    let holds = all_paths(graph, (sum.results[0], None), |_, stacked, used| match used {
        Use::Root(body, position) => match (graph.loop_of(body), carry(graph, body, position)) {
            (Some(_), Some(Carry::Total)) => {
                found = Some(body);
                Path::Matches
            }
            (Some(op), Some(Carry::Stack)) => {
                Path::Continues(vec![op.results[position]], Some(body))
            }
            _ => Path::Fails,
        },
        Use::Input(user, position) => {
            let op = &graph.ops[user];
            let is_summed = op.is_sum && matches!(op.code, Code::Reduce | Code::AllReduce);
            let is_reduced = is_summed && op.code == Code::Reduce;
            if is_reduced && stacked.is_some() && op.raw.dimensions.contains(&0) {
                found = stacked;
                Path::Matches
            } else if passes_on(graph, op, position) || adds(op) || is_summed {
                Path::Continues(op.results.clone(), stacked)
            } else {
                Path::Fails
            }
        }
    });
    found.filter(|_| holds)
}

enum Carry {
    Total,
    Stack,
}

/// Tells whether a loop's carry is a running total or a stack, provided that no step reads it.
fn carry(graph: &Graph, body: RegionId, position: usize) -> Option<Carry> {
    graph.loop_of(body)?;
    let mut kind = Carry::Total;
    let start = (graph.regions[body].parameters[position], ());
    let is_unread = all_paths(graph, start, |_, (), used| match used {
        Use::Root(..) if used == Use::Root(body, position) => Path::Matches,
        Use::Input(user, 0) if graph.ops[user].code == Code::Update => {
            kind = Carry::Stack;
            Path::Continues(graph.ops[user].results.clone(), ())
        }
        Use::Input(user, _)
            if adds(&graph.ops[user])
                || matches!(graph.ops[user].code, Code::Reshape | Code::Convert) =>
        {
            Path::Continues(graph.ops[user].results.clone(), ())
        }
        _ => Path::Fails,
    });
    is_unread.then_some(kind)
}

fn adds(op: &Op) -> bool {
    matches!(op.raw.opcode.as_str(), "add" | "subtract")
}

/// Tells whether the op only moves, stacks or scales this input.
fn passes_on(graph: &Graph, op: &Op, position: usize) -> bool {
    let is_scalar = |position: usize| {
        op.inputs.get(position).is_some_and(|&value| {
            let maker = graph.maker(value);
            let source = if maker.code == Code::Broadcast { maker.inputs[0] } else { value };
            graph.array(source).elements() == 1 && value != op.inputs[1 - position]
        })
    };
    match op.raw.opcode.as_str() {
        "multiply" => position < 2 && is_scalar(1 - position),
        "divide" => position == 0 && is_scalar(1),
        "negate" | "broadcast" => true,
        "dynamic-update-slice" => position < 2,
        _ => position == 0 && op.code.only_moves(),
    }
}
