//! Which line and which pass an op belongs to.

use crate::graph::{Code, Graph, Phase, Place, Use};
use crate::proto::Instruction;

/// JAX writes the transformations that made an op into its name.
pub fn of(raw: &Instruction) -> Place {
    let Some(metadata) = &raw.metadata else { return Place::default() };
    let name = String::from_utf8_lossy(&metadata.name);
    let phase = if name.contains("rematted_computation") {
        Phase::Recomputed
    } else if name.contains("transpose(") {
        Phase::Backward
    } else {
        Phase::Forward
    };
    Place { frame: metadata.frame, phase }
}

/// Some ops that the partitioner adds have no frame. Each takes the place of an op that uses it,
/// or else of one that it reads. Nothing inside a loop of the backward pass is of the forward one.
pub fn fill_in(graph: &mut Graph) {
    for id in (0..graph.ops.len()).rev() {
        let uses = graph.ops[id].results.iter().flat_map(|&value| &graph.values[value].uses);
        let places = uses.filter_map(|used| match *used {
            Use::Input(user, _) => Some(graph.ops[user].place),
            Use::Root(..) => None,
        });
        graph.ops[id].place = first_known(graph.ops[id].place, places);
    }
    for id in 0..graph.ops.len() {
        let op = &graph.ops[id];
        let owner = graph.regions[op.within].owner.map(|owner| graph.ops[owner].place);
        let makers = op.inputs.iter().map(|&value| graph.maker(value));
        let places = makers.filter(|each| each.code != Code::Constant).map(|each| each.place);
        let mut place = first_known(op.place, places.chain(owner));
        if let (Phase::Forward, Some(owner)) = (place.phase, owner) {
            place.phase = owner.phase;
        }
        graph.ops[id].place = place;
    }
}

fn first_known(own: Place, others: impl Iterator<Item = Place>) -> Place {
    [own].into_iter().chain(others).find(|place| place.frame != 0).unwrap_or(own)
}
