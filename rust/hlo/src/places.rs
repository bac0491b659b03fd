//! Which line, which scope and which pass an op belongs to.

use std::collections::HashMap;

use crate::graph::{Code, Graph, Op, Phase, Place, Use, ValueId};
use crate::proto::{Instruction, Module, StackFrames};

/// The distinct pairs of a stack frame and an op's name, which `Place::origin` counts from 1.
///
/// JAX names an op after the scopes and the transformations round it, and then its primitive, as
/// in `jit(step)/transpose(jvp(mlp))/dot_general`.
#[derive(Default)]
pub struct Origins<'a> {
    pub list: Vec<(u32, &'a [u8])>,
    numbers: HashMap<(u32, &'a [u8]), u32>,
    stack_frames: Option<&'a StackFrames>,
}

impl<'a> Origins<'a> {
    pub fn new(module: &'a Module) -> Self {
        Origins { stack_frames: module.stack_frames.as_ref(), ..Origins::default() }
    }

    pub fn place_of(&mut self, raw: &'a Instruction) -> Place {
        let Some(metadata) = &raw.metadata else { return Place::default() };
        let name = String::from_utf8_lossy(&metadata.name);
        let phase = if name.contains("rematted_computation") {
            Phase::Recomputed
        } else if name.contains("transpose(") {
            Phase::Backward
        } else {
            Phase::Forward
        };
        if metadata.frame == 0 {
            return Place { origin: 0, phase };
        }
        let origin = (metadata.frame, &metadata.name[..]);
        let number = self.numbers.entry(origin).or_insert_with(|| {
            self.list.push(origin);
            self.list.len() as u32
        });
        Place { origin: *number, phase }
    }

    /// Returns the name of the JAX primitive that the ops of a place were made for.
    pub fn primitive(&self, place: Place) -> &[u8] {
        let name = self.get(place).map_or(&[][..], |(_, name)| name);
        name.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// Tells whether the op has the position in the source of the loop round it. JAX gives that to
    /// the ops with which a `scan` slices its inputs and stacks its outputs.
    pub fn is_of_loop(&self, graph: &Graph, op: &Op) -> bool {
        let position = |place: Place| {
            let (frame, _) = self.get(place)?;
            Some(self.stack_frames?.frames.get(frame as usize - 1)?.location)
        };
        graph.loop_of(op.within).is_some_and(|owner| position(owner.place) == position(op.place))
    }

    fn get(&self, place: Place) -> Option<(u32, &'a [u8])> {
        self.list.get((place.origin as usize).checked_sub(1)?).copied()
    }
}

/// The partitioner leaves a copy where a sharding constraint or the edge of a `shard_map` was.
pub fn note_constraint<'a>(graph: &mut Graph<'a>, copy: &'a Instruction, value: ValueId) {
    let place = graph.origins.place_of(copy);
    if matches!(graph.origins.primitive(place), b"sharding_constraint" | b"reshard" | b"shard_map")
    {
        graph.constraints.entry(value).or_insert(place);
    }
}

/// Gives a place to each op that the partitioner added without one: that of an op that uses it,
/// or else of one that it reads. No op inside a loop of the backward pass is of the forward pass.
pub fn fill_in(graph: &mut Graph) {
    for id in 0..graph.ops.len() {
        if matches!(graph.ops[id].code, Code::AllGather | Code::Exchange) {
            graph.ops[id].place = of_reshard(graph, &graph.ops[id]).unwrap_or(graph.ops[id].place);
        }
    }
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
        let places = makers.filter(|maker| maker.code != Code::Constant).map(|maker| maker.place);
        let mut place = first_known(op.place, places.chain(owner));
        if let (Phase::Forward, Some(owner)) = (place.phase, owner) {
            place.phase = owner.phase;
        }
        graph.ops[id].place = place;
    }
}

/// XLA may name a reshard after an op that only hands the array on: the slicing of a `scan`, or
/// the barrier of a checkpoint. It belongs to the first constraint or op that wants the result.
fn of_reshard(graph: &Graph, reshard: &Op) -> Option<Place> {
    let is_plumbing = |op: &Op| {
        op.place.origin == 0
            || graph.origins.primitive(op.place) == b"optimization_barrier"
            || graph.origins.is_of_loop(graph, op)
    };
    let (mut op, mut value) = (reshard, reshard.results[0]);
    while is_plumbing(op) {
        let hands_on = matches!(op.code, Code::Reshape | Code::Transpose | Code::Barrier);
        (hands_on || op.code.is_collective()).then_some(())?;
        if let Some(&constraint) = graph.constraints.get(&value) {
            return Some(constraint);
        }
        let Use::Input(user, position) = *graph.values[value].uses.first()? else { return None };
        op = &graph.ops[user];
        value = *op.results.get(if op.code == Code::Barrier { position } else { 0 })?;
    }
    Some(op.place)
}

fn first_known(own: Place, others: impl Iterator<Item = Place>) -> Place {
    [own].into_iter().chain(others).find(|place| place.origin != 0).unwrap_or(own)
}
