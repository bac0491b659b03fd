//! The partitioner writes a reduce-scatter as an all-reduce of which each device keeps its own
//! slice. The TPU compiler joins the two again, and so do we.

use std::collections::{HashMap, HashSet};

use crate::graph::{Code, Graph, OpId, Use, ValueId};
use crate::positions::Positions;
use crate::{Amount, Groups};

pub fn recognize(graph: &mut Graph) {
    let mut positions = Positions::default();
    // The layers of an unrolled model ask the same question, of thousands of devices.
    let mut answers = HashMap::new();
    for sum in 0..graph.ops.len() {
        let Some((between, slice)) = sliced(graph, sum) else { continue };
        let (groups, op) = (graph.ops[sum].groups, &graph.ops[slice]);
        let (whole, piece) = (graph.array(op.inputs[0]), graph.array(op.results[0]));
        let question = (groups, op.inputs[1..].to_vec(), whole.sizes.clone(), piece.sizes.clone());
        let is_scatter = *answers.entry(question).or_insert_with(|| {
            let Groups { rows } = &graph.groups[groups];
            let cuts = positions.cuts(graph, op);
            let start = |&device: &u32| cuts.iter().map(|cut| cut.1[device as usize]).collect();
            rows.iter().all(|row| {
                piece.elements() * row.len() as Amount == whole.elements()
                    && row.iter().map(start).collect::<HashSet<Vec<_>>>().len() == row.len()
            })
        });
        if is_scatter {
            join(graph, sum, &between, slice);
        }
    }
}

/// The dynamic slice that is the only use of an all-reduce, and the values up to it.
fn sliced(graph: &Graph, sum: OpId) -> Option<(Vec<ValueId>, OpId)> {
    let op = &graph.ops[sum];
    let mut between = op.results.clone();
    (op.code == Code::AllReduce && between.len() == 1).then_some(())?;
    loop {
        let (user, position) = graph.only_use(*between.last()?)?;
        match graph.ops[user].code {
            Code::DynamicSlice if position == 0 => return Some((between, user)),
            Code::Reshape | Code::Transpose | Code::Convert => {
                between.push(graph.ops[user].results[0]);
            }
            _ => return None,
        }
    }
}

fn join(graph: &mut Graph, sum: OpId, between: &[ValueId], slice: OpId) {
    let sizes = graph.array(graph.ops[slice].results[0]).sizes.clone();
    for &value in between {
        graph.values[value].array.sizes.clone_from(&sizes);
    }
    graph.ops[sum].code = Code::ReduceScatter;
    graph.ops[slice].code = Code::Reshape;
    for start in graph.ops[slice].inputs.split_off(1) {
        graph.values[start].uses.retain(|used| !matches!(used, Use::Input(op, _) if *op == slice));
    }
}
