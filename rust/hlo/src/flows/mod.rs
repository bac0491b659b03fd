//! Where values come from and what becomes of them: the facts that the rules on waste ask for.

pub mod causes;
pub mod cuts;
pub mod invariants;
pub mod replicas;
pub mod state;
pub mod sums;
pub mod weights;

use std::collections::{HashSet, VecDeque};
use std::hash::Hash;

use crate::Result;
use crate::graph::{Code, ENTRY, Graph, RegionId, Use, ValueId};
use crate::proto::Module;

/// The analyses that cover a whole program at once.
pub struct Flows {
    pub state: state::State,
    pub replicas: replicas::Replicas,
    pub invariants: invariants::Invariants,
    /// For each value, whether a product or a lookup went into it.
    pub activations: Vec<bool>,
}

impl Flows {
    pub fn of(module: &Module, graph: &Graph) -> Result<Self> {
        Ok(Flows {
            state: state::of(module, graph)?,
            replicas: replicas::of(module, graph),
            invariants: invariants::Invariants::of(graph),
            activations: weights::activations(graph),
        })
    }
}

/// A search stops after this many values, since it may be started from thousands of ops.
const MAX_VISITS: usize = 512;

/// What a search makes of one use of a value.
pub enum Path<State> {
    /// The use is of the kind that is looked for.
    Matches,
    /// The use is of another kind, which ends the search.
    Fails,
    /// The answer depends on the uses of these values.
    Continues(Vec<ValueId>, State),
}

/// Tells whether every chain of uses from a value ends in a match, and there is at least one.
pub fn all_paths<State: Copy + Eq + Hash>(
    graph: &Graph,
    start: (ValueId, State),
    mut follow: impl FnMut(ValueId, State, Use) -> Path<State>,
) -> bool {
    let (mut seen, mut waiting, mut has_match) = (HashSet::from([start]), vec![start], false);
    while let Some((value, state)) = waiting.pop() {
        for &used in &graph.values[value].uses {
            match follow(value, state, used) {
                Path::Matches => has_match = true,
                Path::Continues(values, state) if seen.len() < MAX_VISITS => {
                    let next = values.into_iter().map(|value| (value, state));
                    waiting.extend(next.filter(|&next| seen.insert(next)));
                }
                _ => return false,
            }
        }
    }
    has_match
}

/// Yields a value and then those that `neighbours` leads to, nearest first.
pub fn breadth_first(
    start: ValueId,
    neighbours: impl Fn(ValueId) -> Vec<ValueId>,
) -> impl Iterator<Item = ValueId> {
    let (mut seen, mut waiting) = (HashSet::from([start]), VecDeque::from([start]));
    let values = std::iter::from_fn(move || {
        let value = waiting.pop_front()?;
        waiting.extend(neighbours(value).into_iter().filter(|&next| seen.insert(next)));
        Some(value)
    });
    values.take(MAX_VISITS)
}

/// Returns the values that are computed from this one element by element, or that only move it.
pub fn elementwise_users(graph: &Graph, value: ValueId) -> Vec<ValueId> {
    let next = |&used: &Use| match (graph.renamed(used), used) {
        (Some(values), _) => values,
        (None, Use::Input(user, _)) if keeps_elements_apart(graph.ops[user].code) => {
            graph.ops[user].results.clone()
        }
        _ => Vec::new(),
    };
    graph.values[value].uses.iter().flat_map(next).collect()
}

fn keeps_elements_apart(code: Code) -> bool {
    code.only_moves() || matches!(code, Code::Elementwise | Code::AllGather | Code::Exchange)
}

/// Yields a region and then each one round it, out to the whole program.
fn enclosing(graph: &Graph, region: RegionId) -> impl Iterator<Item = RegionId> {
    let outer = |&region: &RegionId| Some(graph.ops[graph.regions[region].owner?].within);
    std::iter::successors(Some(region), outer)
}

/// Returns the values that a value is computed from, also across the edge of a loop or a branch.
fn operands(graph: &Graph, value: ValueId) -> Vec<ValueId> {
    let (op, index) = (graph.maker(value), graph.values[value].index);
    let root = |region: RegionId, index: usize| graph.regions[region].roots[index];
    match (op.code, graph.regions[op.within].owner.map(|owner| &graph.ops[owner])) {
        (Code::Parameter, Some(owner)) if owner.code == Code::Loop => {
            vec![owner.inputs[index], root(owner.regions[0], index)]
        }
        (Code::Parameter, Some(_)) => vec![graph.regions[op.within].arguments[index]],
        (Code::Loop, _) if graph.is_invariant(op, index) => vec![op.inputs[index]],
        (Code::Loop, _) => {
            vec![op.inputs[index], root(op.regions[0], index), root(op.regions[1], 0)]
        }
        (Code::Branch, _) => {
            op.regions.iter().map(|&region| root(region, index)).chain([op.inputs[0]]).collect()
        }
        (Code::Barrier | Code::AllGather | Code::AllReduce, _) => vec![op.inputs[index]],
        _ => op.inputs.clone(),
    }
}

/// Runs a forward dataflow analysis to its fixed point, and returns the fact of each value.
///
/// Every fact starts as the default. `transfer` gets a value and the facts of its operands, and
/// must be monotone.
fn propagate<Fact: Copy + Default + PartialEq>(
    graph: &Graph,
    mut transfer: impl FnMut(ValueId, &[Fact]) -> Fact,
) -> Vec<Fact> {
    let mut facts = vec![Fact::default(); graph.values.len()];
    visit(graph, ENTRY, &mut facts, &mut transfer);
    facts
}

/// Updates the facts of one region, and tells whether any changed.
fn visit<Fact: Copy + PartialEq>(
    graph: &Graph,
    region: RegionId,
    facts: &mut [Fact],
    transfer: &mut impl FnMut(ValueId, &[Fact]) -> Fact,
) -> bool {
    let mut has_changed = false;
    for op in graph.regions[region].ops.iter().map(|&op| &graph.ops[op]) {
        for &inner in &op.regions {
            while visit(graph, inner, facts, transfer) {
                has_changed = true;
            }
        }
        for &value in &op.results {
            let given: Vec<_> = operands(graph, value).iter().map(|&input| facts[input]).collect();
            let fact = transfer(value, &given);
            has_changed |= std::mem::replace(&mut facts[value], fact) != fact;
        }
    }
    has_changed
}
