//! Float32 weights that are only used as bfloat16, which XLA casts as early as it can.
//!
//! If a loop uses slices of one, the whole stack is cast before the loop, and that copy is as
//! long-lived as the loops that read it. If one is gathered, its shards are cast first.

use std::collections::HashSet;

use crate::flows::{Path, all_paths};
use crate::graph::{Code, Graph, OpId, Use, ValueId};

#[derive(Default)]
pub struct Casts {
    /// The inputs of loops that are cast first.
    early: HashSet<(OpId, usize)>,
    /// The float32 values inside those loops, or after those gathers, that are then bfloat16.
    narrowed: HashSet<ValueId>,
}

impl Casts {
    pub fn of(graph: &Graph) -> Casts {
        let mut casts = Casts::default();
        // An outer loop comes before those within it.
        for (id, op) in graph.ops.iter().enumerate() {
            for (position, &input) in op.inputs.iter().enumerate() {
                let is_candidate = graph.is_invariant(op, position)
                    && graph.array(input).dtype == "f32"
                    && graph.values[op.results[position]].uses.is_empty()
                    && !graph.array(input).is_on_host
                    && !casts.is_narrowed(input);
                if is_candidate
                    && let Some(values) =
                        only_cast(graph, graph.regions[op.regions[0]].parameters[position])
                {
                    casts.early.insert((id, position));
                    casts.narrowed.extend(values);
                }
            }
            if op.code == Code::AllGather {
                let gathered =
                    op.results.iter().filter(|&&value| graph.array(value).dtype == "f32");
                casts
                    .narrowed
                    .extend(gathered.filter_map(|&value| only_cast(graph, value)).flatten());
            }
        }
        casts
    }

    pub fn is_early(&self, op: OpId, position: usize) -> bool {
        self.early.contains(&(op, position))
    }

    pub fn is_narrowed(&self, value: ValueId) -> bool {
        self.narrowed.contains(&value)
    }
}

/// Whether a float32 value is only ever used as bfloat16.
pub fn is_only_cast(graph: &Graph, value: ValueId) -> bool {
    graph.array(value).dtype == "f32" && only_cast(graph, value).is_some()
}

/// The values from a loop's parameter up to its casts, if every use ends in one.
fn only_cast(graph: &Graph, parameter: ValueId) -> Option<Vec<ValueId>> {
    let mut passed = Vec::new();
    let holds = all_paths(graph, (parameter, ()), |value, (), used| {
        passed.push(value);
        if let Some(values) = graph.renamed(used) {
            return Path::Continues(values, ());
        }
        match used {
            Use::Input(user, 0) => match &graph.ops[user] {
                op if op.code == Code::Convert && graph.array(op.results[0]).dtype == "bf16" => {
                    Path::Matches
                }
                op if op.code.only_moves() && op.code != Code::Convert => {
                    Path::Continues(op.results.clone(), ())
                }
                _ => Path::Fails,
            },
            _ => Path::Fails,
        }
    });
    holds.then_some(passed)
}
