//! Merges collectives as XLA does after partitioning: gathers of one array become one gather, and
//! sums across devices that are only added to each other become one sum.

use std::collections::HashMap;

use crate::graph::{Code, Graph, OpId, Phase, Use, ValueId};

pub fn merge(graph: &mut Graph) {
    merge_gathers(graph);
    for id in 0..graph.ops.len() {
        if let Some([earlier, later]) = added_sums(graph, id) {
            add_before_summing(graph, id, &earlier, &later);
        }
    }
}

/// A gather of the backward pass stays apart from one of the forward pass, since XLA does not keep
/// a gathered array for that long.
fn merge_gathers(graph: &mut Graph) {
    let mut first_results = HashMap::new();
    for id in 0..graph.ops.len() {
        let op = &graph.ops[id];
        let (Code::AllGather, &[input], &[result]) = (op.code, &op.inputs[..], &op.results[..])
        else {
            continue;
        };
        let is_forward = op.place.phase == Phase::Forward;
        let key = (input, op.groups, graph.array(result).to_string(), is_forward);
        let first = *first_results.entry(key).or_insert(result);
        if first != result {
            rewrite(graph, id, Code::Reshape, &[first]);
        }
    }
}

/// If an op adds up two like sums across devices, returns for each the ops from the sum to that
/// addition. The earlier sum comes first.
fn added_sums(graph: &Graph, id: OpId) -> Option<[Vec<OpId>; 2]> {
    let addition = &graph.ops[id];
    let ("add", &[left, right]) = (addition.raw.opcode.as_str(), &addition.inputs[..]) else {
        return None;
    };
    let mut chains = [from_sum(graph, left)?, from_sum(graph, right)?];
    chains.sort();
    let [a, b] = [&graph.ops[chains[0][0]], &graph.ops[chains[1][0]]];
    let is_alike = (a.code, a.groups) == (b.code, b.groups)
        && graph.array(a.inputs[0]).has_type_of(graph.array(b.inputs[0]));
    is_alike.then_some(chains)
}

/// Returns the sum that makes a value and the reshapes after it, if nothing else uses them.
fn from_sum(graph: &Graph, mut value: ValueId) -> Option<Vec<OpId>> {
    let mut chain = Vec::new();
    loop {
        graph.only_use(value)?;
        let op = graph.maker(value);
        chain.insert(0, graph.values[value].op);
        match op.code {
            Code::Reshape => value = op.inputs[0],
            Code::AllReduce | Code::ReduceScatter if op.is_sum && op.inputs.len() == 1 => {
                return Some(chain);
            }
            _ => return None,
        }
    }
}

/// The earlier sum passes its operand on, the later one becomes the addition, and the addition
/// becomes the sum.
fn add_before_summing(graph: &mut Graph, addition: OpId, earlier: &[OpId], later: &[OpId]) {
    let sum = &graph.ops[later[0]];
    let (raw, code, groups, place, operand) =
        (sum.raw, sum.code, sum.groups, sum.place, sum.inputs[0]);
    let mut passed = graph.ops[earlier[0]].inputs[0];
    let whole = graph.array(operand).clone();
    // The ops of both chains are reused in the order of the program, so each follows its input.
    let mut ops = [earlier, later].concat();
    ops.sort_unstable();
    for id in ops {
        if id == later[0] {
            rewrite(graph, id, Code::Elementwise, &[passed, operand]);
            graph.ops[id].raw = graph.ops[addition].raw;
        } else {
            rewrite(graph, id, Code::Reshape, &[passed]);
        }
        passed = graph.ops[id].results[0];
        graph.values[passed].array = whole.clone();
    }
    rewrite(graph, addition, code, &[passed]);
    let sum = &mut graph.ops[addition];
    (sum.raw, sum.groups, sum.place, sum.is_sum) = (raw, groups, place, true);
}

fn rewrite(graph: &mut Graph, id: OpId, code: Code, inputs: &[ValueId]) {
    let op = &mut graph.ops[id];
    (op.code, op.is_sum) = (code, false);
    for old in std::mem::replace(&mut op.inputs, inputs.to_vec()) {
        graph.values[old].uses.retain(|used| !matches!(*used, Use::Input(user, _) if user == id));
    }
    for (position, &input) in inputs.iter().enumerate() {
        graph.values[input].uses.push(Use::Input(id, position));
    }
}
