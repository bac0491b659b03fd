//! A program as ops on arrays. Tuples, copies, calls and fusions are gone.

use std::collections::HashMap;

use serde::Serialize;

use crate::array::Array;
use crate::groups::Groups;
use crate::places::Origins;
use crate::proto;

pub type ValueId = usize;
pub type OpId = usize;
pub type RegionId = usize;

pub const ENTRY: RegionId = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    Parameter,
    Constant,
    /// An iota, or an array that is only allocated.
    Fill,
    PartitionId,
    Elementwise,
    Convert,
    Broadcast,
    /// Any op that leaves the bytes as they are.
    Reshape,
    Transpose,
    Slice,
    DynamicSlice,
    /// A pad, a concatenation or a reversal.
    Rearrange,
    /// A dynamic-update-slice.
    Update,
    Gather,
    Scatter,
    /// A dot or a convolution.
    Product,
    RaggedProduct,
    Reduce,
    AllGather,
    AllReduce,
    ReduceScatter,
    /// Any other collective.
    Exchange,
    Loop,
    Branch,
    Barrier,
    ToHost,
    ToDevice,
    Kernel,
    Other,
}

impl Code {
    pub fn is_collective(self) -> bool {
        matches!(self, Code::AllGather | Code::AllReduce | Code::ReduceScatter | Code::Exchange)
    }

    /// Its result holds elements of its first input, unchanged but perhaps for their type.
    pub fn only_moves(self) -> bool {
        use Code::*;
        matches!(self, Reshape | Transpose | Slice | DynamicSlice | Convert | ToDevice | ToHost)
    }
}

#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Forward,
    Backward,
    Recomputed,
}

/// Where an op comes from.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(into = "(u32, Phase)")]
pub struct Place {
    /// Counts from 1 into `Graph::origins`. 0 stands for an op with no stack frame.
    pub origin: u32,
    pub phase: Phase,
}

impl From<Place> for (u32, Phase) {
    fn from(place: Place) -> Self {
        (place.origin, place.phase)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Input(OpId, usize),
    Root(RegionId, usize),
}

pub struct Value {
    pub array: Array,
    pub op: OpId,
    /// Which of that op's results it is, or for a parameter, which of its region's.
    pub index: usize,
    pub uses: Vec<Use>,
}

/// An instruction. The reader has checked that it has the inputs, results and regions it needs.
pub struct Op<'a> {
    pub raw: &'a proto::Instruction,
    pub code: Code,
    pub inputs: Vec<ValueId>,
    pub results: Vec<ValueId>,
    pub within: RegionId,
    /// A loop's body and then its condition, or each branch.
    pub regions: Vec<RegionId>,
    pub place: Place,
    /// For a collective, an index into `Graph::groups`.
    pub groups: usize,
    /// Whether it reduces by adding.
    pub is_sum: bool,
}

impl Op<'_> {
    /// Each result of a custom call that is written over an input, and that input.
    pub fn aliases(&self) -> impl Iterator<Item = (ValueId, ValueId)> {
        self.raw.operand_aliases.iter().filter_map(|alias| {
            let result = alias.result_index.first().map_or(0, |&index| index as usize);
            Some((*self.results.get(result)?, *self.inputs.get(alias.operand as usize)?))
        })
    }
}

#[derive(Default)]
pub struct Region {
    pub owner: Option<OpId>,
    /// How often it runs each time that its owner does. None in a loop of unknown length.
    pub trips: Option<u64>,
    /// What the owner passes for each parameter.
    pub arguments: Vec<ValueId>,
    pub parameters: Vec<ValueId>,
    /// Each op comes after those whose results it reads.
    pub ops: Vec<OpId>,
    pub roots: Vec<ValueId>,
}

#[derive(Default)]
pub struct Graph<'a> {
    pub devices: usize,
    pub values: Vec<Value>,
    pub ops: Vec<Op<'a>>,
    pub regions: Vec<Region>,
    pub groups: Vec<Groups>,
    pub origins: Origins<'a>,
    /// For a value whose sharding the program sets, the place of that constraint.
    pub constraints: HashMap<ValueId, Place>,
}

impl<'a> Graph<'a> {
    pub fn array(&self, value: ValueId) -> &Array {
        &self.values[value].array
    }

    pub fn maker(&self, value: ValueId) -> &Op<'a> {
        &self.ops[self.values[value].op]
    }

    /// The op and the position of a value's only use.
    pub fn only_use(&self, value: ValueId) -> Option<(OpId, usize)> {
        match self.values[value].uses[..] {
            [Use::Input(op, position)] => Some((op, position)),
            _ => None,
        }
    }

    /// Whether a loop passes this part of its state on as it is.
    pub fn is_invariant(&self, op: &Op, position: usize) -> bool {
        op.code == Code::Loop && {
            let body = &self.regions[op.regions[0]];
            body.roots[position] == body.parameters[position]
        }
    }

    /// The loop whose body this is.
    pub fn loop_of(&self, region: RegionId) -> Option<&Op<'a>> {
        let owner = &self.ops[self.regions[region].owner?];
        (owner.code == Code::Loop && owner.regions[0] == region).then_some(owner)
    }

    /// How often a region runs in one call of the program.
    pub fn count(&self, region: RegionId) -> Option<u64> {
        let Region { owner, trips, .. } = self.regions[region];
        let outer = owner.map_or(Some(1), |owner| self.count(self.ops[owner].within));
        Some(outer?.saturating_mul(trips?))
    }

    /// How often a region runs if each loop of unknown length takes one step.
    pub fn known_count(&self, region: RegionId) -> u64 {
        let Region { owner, trips, .. } = self.regions[region];
        let outer = owner.map_or(1, |owner| self.known_count(self.ops[owner].within));
        outer.saturating_mul(trips.unwrap_or(1))
    }

    /// Returns the values that a use passes an array on to unchanged: through a barrier, or into or
    /// out of a loop or a branch.
    pub fn renamed(&self, used: Use) -> Option<Vec<ValueId>> {
        match used {
            Use::Root(region, position) => {
                let owner = &self.ops[self.regions[region].owner?];
                if owner.code == Code::Branch {
                    return Some(vec![owner.results[position]]);
                }
                self.loop_of(region)?;
                Some(vec![owner.results[position], self.regions[region].parameters[position]])
            }
            Use::Input(op, position) => {
                let op = &self.ops[op];
                let inside = op.regions.iter().map(|&region| &self.regions[region]);
                match op.code {
                    Code::Barrier => Some(vec![op.results[position]]),
                    Code::Loop => Some(inside.map(|each| each.parameters[position]).collect()),
                    Code::Branch => {
                        let parameters = inside.flat_map(|each| &each.parameters);
                        Some(vec![*parameters.into_iter().nth(position.checked_sub(1)?)?])
                    }
                    _ => None,
                }
            }
        }
    }

    /// Returns the value that was passed unchanged into a barrier, a loop or a branch as this one.
    pub fn original(&self, value: ValueId) -> Option<ValueId> {
        let (op, index) = (self.maker(value), self.values[value].index);
        match op.code {
            Code::Barrier => Some(op.inputs[index]),
            Code::Loop if self.is_invariant(op, index) => Some(op.inputs[index]),
            Code::Parameter => {
                let region = &self.regions[op.within];
                let owner = &self.ops[region.owner?];
                let is_same = owner.code == Code::Branch || self.is_invariant(owner, index);
                is_same.then(|| region.arguments[index])
            }
            _ => None,
        }
    }
}
