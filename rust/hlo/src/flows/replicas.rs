//! Which devices hold the same value.
//!
//! The fact of a value is a partition of the devices into sets of replicas. An argument gets it
//! from its sharding. An op's replicas are the devices that are replicas for all its operands, and
//! a gather or a sum makes replicas of each of its groups.

use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;

use super::propagate;
use crate::graph::{Code, ENTRY, Graph, Op, ValueId};
use crate::positions::Positions;
use crate::proto::{MeshGroups, Module, Sharding};
use crate::{Groups, groups, kernels};

/// An index into `Partitions::labels`.
type Partition = usize;

/// XLA's numbers for the kinds of sharding.
const REPLICATED: i32 = 0;
const TUPLE: i32 = 2;
const TILED: i32 = 3;

/// Each answer is an index into `groups`, or None where no two devices are known to be replicas.
pub struct Replicas {
    /// The graph's groups of collectives, and then the sets of replicas.
    pub groups: Vec<Groups>,
    /// For each value. A constant has None, since its shards may be equal by chance.
    pub of_value: Vec<Option<usize>>,
    /// For each result of the program, by its sharding.
    pub of_result: Vec<Option<usize>>,
}

pub fn of(module: &Module, graph: &Graph) -> Replicas {
    let (mut partitions, mut positions) = (Partitions::new(graph.devices), Positions::default());
    let facts = propagate(graph, |value, operands| {
        let (op, joined) = (graph.maker(value), partitions.join_all(operands));
        match op.code {
            Code::Parameter if op.within == ENTRY => Some(
                partitions.of_sharding(module.argument_shardings.get(graph.values[value].index)),
            ),
            Code::PartitionId => Some(Partitions::DISTINCT),
            Code::Kernel if kernels::communicates(module, op) => Some(Partitions::DISTINCT),
            code if code.is_collective() => Some(partitions.after_collective(graph, op, joined?)),
            _ => joined.map(|joined| {
                partitions.of_position(graph, &mut positions, value).unwrap_or(joined)
            }),
        }
    });
    let shardings = match &module.result_sharding {
        Some(all) if all.kind == TUPLE => &all.elements[..],
        single => single.as_slice(),
    };
    let results = 0..graph.regions[ENTRY].roots.len();
    let of_results: Vec<_> =
        results.map(|k| Some(partitions.of_sharding(shardings.get(k)))).collect();

    let (mut groups, mut indices) = (graph.groups.clone(), HashMap::new());
    let mut index = |fact: Option<Partition>| {
        let partition = fact.filter(|&partition| partition != Partitions::DISTINCT)?;
        Some(*indices.entry(partition).or_insert_with(|| {
            groups.push(partitions.groups(partition));
            groups.len() - 1
        }))
    };
    let [of_value, of_result] =
        [facts, of_results].map(|facts| facts.into_iter().map(&mut index).collect());
    Replicas { groups, of_value, of_result }
}

/// The distinct partitions of a program. It has few, and each may label thousands of devices.
#[derive(Default)]
struct Partitions {
    devices: usize,
    /// For each device the number of its set, counted in the order of the sets' first devices.
    labels: Vec<Rc<[usize]>>,
    by_labels: HashMap<Rc<[usize]>, Partition>,
    joins: HashMap<(Partition, Partition), Partition>,
    after_collectives: HashMap<(Partition, usize, Delivery), Partition>,
}

/// What the members of a collective's group receive.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Delivery {
    AllTheSame,
    EachItsOwnPart,
    FromOneSource,
}

impl Partitions {
    const DISTINCT: Partition = 0;

    fn new(devices: usize) -> Self {
        let mut partitions = Partitions { devices, ..Partitions::default() };
        partitions.by_key(0..devices);
        partitions
    }

    /// Makes replicas of the devices whose keys are equal.
    fn by_key<Key: Eq + Hash>(&mut self, keys: impl IntoIterator<Item = Key>) -> Partition {
        let labels: Rc<[usize]> = numbered(keys).into();
        *self.by_labels.entry(labels.clone()).or_insert_with(|| {
            self.labels.push(labels);
            self.labels.len() - 1
        })
    }

    fn groups(&self, partition: Partition) -> Groups {
        let mut rows: Vec<Vec<u32>> = Vec::new();
        for (device, &label) in (0..).zip(self.labels[partition].iter()) {
            rows.resize(rows.len().max(label + 1), Vec::new());
            rows[label].push(device);
        }
        Groups { rows }
    }

    fn join_all(&mut self, facts: &[Option<Partition>]) -> Option<Partition> {
        facts.iter().flatten().copied().reduce(|a, b| {
            if !self.joins.contains_key(&(a, b)) {
                let (left, right) = (self.labels[a].clone(), self.labels[b].clone());
                let joined = self.by_key(left.iter().zip(right.iter()));
                self.joins.insert((a, b), joined);
            }
            self.joins[&(a, b)]
        })
    }

    /// An index that follows from the device's position, such as the start of its slice, is known.
    fn of_position(
        &mut self,
        graph: &Graph,
        positions: &mut Positions,
        value: ValueId,
    ) -> Option<Partition> {
        Some(self.by_key(positions.on_each_device(graph, value)?.iter()))
    }

    fn of_sharding(&mut self, sharding: Option<&Sharding>) -> Partition {
        let shards = sharding.and_then(|sharding| shard_of_each_device(sharding, self.devices));
        shards.map_or(Self::DISTINCT, |shards| self.by_key(shards))
    }

    fn after_collective(&mut self, graph: &Graph, op: &Op, before: Partition) -> Partition {
        let delivery = match op.code {
            Code::AllGather | Code::AllReduce => Delivery::AllTheSame,
            _ if op.raw.opcode == "collective-permute" => Delivery::FromOneSource,
            _ => Delivery::EachItsOwnPart,
        };
        if let Some(&after) = self.after_collectives.get(&(before, op.groups, delivery)) {
            return after;
        }
        let (rows, labels) = (&graph.groups[op.groups].rows, &self.labels[before]);
        let label = |&device: &u32| labels[device as usize];
        let contents = numbered(rows.iter().map(|row| row.iter().map(label).collect::<Vec<_>>()));
        let mut keys = vec![None; self.devices];
        for (row, content) in rows.iter().zip(contents) {
            for (rank, &device) in row.iter().enumerate() {
                keys[device as usize] = match delivery {
                    Delivery::AllTheSame => Some((content, 0)),
                    Delivery::EachItsOwnPart => Some((content, rank)),
                    Delivery::FromOneSource if rank == 1 => Some((label(&row[0]), 0)),
                    Delivery::FromOneSource => continue,
                };
            }
        }
        let after = self.by_key(keys);
        self.after_collectives.insert((before, op.groups, delivery), after);
        after
    }
}

/// Replaces each key by a number, counted in the order in which the keys first appear.
fn numbered<Key: Eq + Hash>(keys: impl IntoIterator<Item = Key>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    };
    keys.into_iter().map(number).collect()
}

/// Numbers each device's shard. Returns None for a sharding that replicates nothing, or is of an
/// unknown kind.
fn shard_of_each_device(sharding: &Sharding, devices: usize) -> Option<Vec<usize>> {
    let mut shards = vec![0; devices];
    if let Some(named) = &sharding.named {
        let sharded = named.dimensions.iter().flat_map(|dimension| &dimension.axes);
        let axes: Vec<_> = sharded.chain(&named.unreduced).cloned().collect();
        if !axes.is_empty() {
            // Each of these groups has one device for each shard, in the same order.
            for row in groups::along_axes(&MeshGroups { mesh: named.mesh.clone(), axes }, devices)?
            {
                for (shard, &device) in row.iter().enumerate() {
                    *shards.get_mut(device as usize)? = shard;
                }
            }
        }
    } else if sharding.kind != REPLICATED {
        (sharding.kind == TILED && sharding.replicates_last_dimension).then_some(())?;
        let copies = usize::try_from(*sharding.tiles.last()?).ok()?;
        let order = if sharding.devices.is_empty() {
            groups::transposed(&sharding.iota_sizes, &sharding.iota_order, devices)?
        } else {
            sharding.devices.clone()
        };
        for (position, &device) in order.iter().enumerate() {
            *shards.get_mut(device as usize)? = position.checked_div(copies)?;
        }
    }
    Some(shards)
}
