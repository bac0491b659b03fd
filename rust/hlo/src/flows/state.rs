//! Which results are new versions of arguments, and which take a donated argument's place.

use std::collections::HashSet;

use super::{breadth_first, weights};
use crate::graph::{Code, ENTRY, Graph, ValueId};
use crate::proto::Module;
use crate::{Result, ensure};

/// For each result of the program, the position of an argument.
pub type Pairs = Vec<Option<usize>>;

pub struct State {
    pub updates: Pairs,
    pub donations: Pairs,
}

pub fn of(module: &Module, graph: &Graph) -> Result<State> {
    let entry = &graph.regions[ENTRY];
    let mut donations = vec![None; entry.roots.len()];
    for alias in module.aliases.iter().flat_map(|each| &each.entries) {
        let result = alias.result_index.first().map_or(0, |&index| index as usize);
        let argument = alias.parameter as usize;
        ensure(result < donations.len() && argument < entry.parameters.len(), || {
            format!("result {result} cannot take the place of argument {argument}")
        })?;
        donations[result] = Some(argument);
    }
    let mut taken = HashSet::new();
    let updates: Pairs = entry.roots.iter().map(|&root| updated(graph, root, &mut taken)).collect();

    // Where JAX names no result for a donated argument, XLA takes one of the same size.
    let donors = module.donors.iter().flat_map(|each| &each.entries);
    let mut donors: Vec<_> = donors.map(|each| each.parameter as usize).collect();
    donors.retain(|&argument| argument < entry.parameters.len());
    let room = |value: ValueId| (graph.array(value).bytes(), graph.array(value).is_on_host);
    for only_updates in [true, false] {
        for (result, donation) in donations.iter_mut().enumerate().filter(|each| each.1.is_none()) {
            let fits = |&argument: &usize| {
                (!only_updates || updates[result] == Some(argument))
                    && room(entry.parameters[argument]) == room(entry.roots[result])
            };
            *donation = donors.iter().position(fits).map(|at| donors.remove(at));
        }
    }
    Ok(State { updates, donations })
}

/// Finds the nearest argument of a result's type from which it is computed element by element.
fn updated(graph: &Graph, result: ValueId, taken: &mut HashSet<usize>) -> Option<usize> {
    breadth_first(result, |value| earlier(graph, value))
        .filter(|&value| graph.array(value).has_type_of(graph.array(result)))
        .filter_map(|value| weights::position_of_argument(graph, value))
        .find(|&position| taken.insert(position))
}

/// Returns the values of which this one may be a new version.
fn earlier(graph: &Graph, value: ValueId) -> Vec<ValueId> {
    let (op, index) = (graph.maker(value), graph.values[value].index);
    let root = |&region: &usize| graph.regions[region].roots[index];
    match op.code {
        Code::Parameter => Vec::from_iter(graph.regions[op.within].arguments.get(index).copied()),
        Code::Loop => vec![op.inputs[index], root(&op.regions[0])],
        Code::Branch => op.regions.iter().map(root).collect(),
        Code::Barrier | Code::Scatter | Code::AllGather => vec![op.inputs[index]],
        Code::Update => op.inputs[..2].to_vec(),
        Code::Rearrange | Code::Broadcast => op.inputs.clone(),
        Code::Kernel => op.aliases().filter(|pair| pair.0 == value).map(|pair| pair.1).collect(),
        code if code.only_moves() => vec![op.inputs[0]],
        _ => match op.raw.opcode.as_str() {
            "add" | "subtract" | "multiply" | "select" | "maximum" => op.inputs.clone(),
            _ => Vec::new(),
        },
    }
}
