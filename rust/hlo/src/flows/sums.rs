//! What becomes of a sum across devices.

use super::{Path, all_paths};
use crate::graph::{Code, Graph, Op, RegionId, Use};

/// Whether its result is only ever used in a wider type.
pub fn is_widened(graph: &Graph, sum: &Op) -> bool {
    let bits = graph.array(sum.results[0]).bits;
    all_paths(graph, (sum.results[0], ()), |_, (), used| {
        if let Some(values) = graph.renamed(used) {
            return Path::GoesOn(values, ());
        }
        let Use::Input(user, position) = used else { return Path::Strays };
        let op = &graph.ops[user];
        let widens = op.code == Code::Convert && graph.array(op.results[0]).bits > bits;
        if widens && graph.array(op.results[0]).is_float() {
            Path::Arrives
        } else if passes_on(graph, op, position) || op.code.is_collective() {
            Path::GoesOn(op.results.clone(), ())
        } else {
            Path::Strays
        }
    })
}

/// The body of the loop over whose steps its results are only added up.
pub fn accumulating_loop(graph: &Graph, sum: &Op) -> Option<RegionId> {
    let mut found = None;
    // The state is the loop whose steps lie along the first dimension, once that has ended.
    let holds = all_paths(graph, (sum.results[0], None), |_, stacked, used| match used {
        Use::Root(body, position) => match (graph.loop_of(body), carry(graph, body, position)) {
            (Some(_), Some(Carry::Total)) => {
                found = Some(body);
                Path::Arrives
            }
            (Some(op), Some(Carry::Stack)) => Path::GoesOn(vec![op.results[position]], Some(body)),
            _ => Path::Strays,
        },
        Use::Input(user, position) => {
            let op = &graph.ops[user];
            let is_summed = op.is_sum && matches!(op.code, Code::Reduce | Code::AllReduce);
            let is_reduced = is_summed && op.code == Code::Reduce;
            if is_reduced && stacked.is_some() && op.raw.dimensions.contains(&0) {
                found = stacked;
                Path::Arrives
            } else if passes_on(graph, op, position) || adds(op) || is_summed {
                Path::GoesOn(op.results.clone(), stacked)
            } else {
                Path::Strays
            }
        }
    });
    found.filter(|_| holds)
}

enum Carry {
    Total,
    Stack,
}

/// What a part of a loop's state is, if no step looks at it.
fn carry(graph: &Graph, body: RegionId, position: usize) -> Option<Carry> {
    graph.loop_of(body)?;
    let mut kind = Carry::Total;
    let start = (graph.regions[body].parameters[position], ());
    let is_unread = all_paths(graph, start, |_, (), used| match used {
        Use::Root(..) if used == Use::Root(body, position) => Path::Arrives,
        Use::Input(user, 0) if graph.ops[user].code == Code::Update => {
            kind = Carry::Stack;
            Path::GoesOn(graph.ops[user].results.clone(), ())
        }
        Use::Input(user, _)
            if adds(&graph.ops[user])
                || matches!(graph.ops[user].code, Code::Reshape | Code::Convert) =>
        {
            Path::GoesOn(graph.ops[user].results.clone(), ())
        }
        _ => Path::Strays,
    });
    is_unread.then_some(kind)
}

fn adds(op: &Op) -> bool {
    matches!(op.raw.opcode.as_str(), "add" | "subtract")
}

/// Whether the op only moves, stacks or scales this input.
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
