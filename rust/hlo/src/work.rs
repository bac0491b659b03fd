//! What a device does, step by step after fusion. `_inspect/estimate/` prices and schedules these.

use std::collections::HashMap;

use serde::Serialize;

use crate::Amount;
use crate::flows::replicas::Replicas;
use crate::graph::{Code, Graph, Op, OpId, Place, RegionId};
use crate::memory::steps::{self, StepId, Steps};
use crate::memory::{self, siblings};
use crate::products::{self, Product};

/// The whole program, a loop's body or condition, or a branch.
#[derive(Debug, Serialize)]
pub struct Region {
    /// How often it runs each time that its owner does. None in a loop of unknown length.
    pub trips: Option<u64>,
    /// In the order that the memory estimate rests on.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A fusion, which holds at most one product.
    Compute,
    Kernel,
    Collective,
    ToHost,
    ToDevice,
    Loop,
    Branch,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub kind: Kind,
    pub place: Place,
    /// The opcode of its main op and the type of that op's last result, as in `dot f32[8,8]`.
    pub name: String,
    /// The earlier steps of its region whose results it reads.
    pub after: Vec<usize>,
    /// What it reads and writes in the device's memory, or copies to or from the host.
    pub bytes: Amount,
    pub product: Option<Product>,
    /// The devices that compute the same, as an index into `Summary::groups`.
    pub replicas: Option<usize>,
    /// A collective's index in `Summary::transfers`, or a kernel's in `Summary::kernels`.
    pub call: Option<usize>,
    /// A loop's body and then its condition, or each branch.
    pub regions: Vec<RegionId>,
    /// It reads what the last trip of its loop computed. A counter or an index does not count.
    pub reads_carry: bool,
    /// The next trip of its loop reads its result, and not only to update it in place.
    pub feeds_carry: bool,
}

/// `calls` has the index of each collective and kernel.
pub fn region(
    graph: &Graph,
    id: RegionId,
    fused: &Steps,
    order: &[StepId],
    calls: &HashMap<OpId, usize>,
    replicas: &Replicas,
) -> Region {
    let mut positions = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &step)| positions[step] = position);
    let carries = Carries::of(graph, id, fused);
    let described = |(step, saved): (&steps::Step, Amount)| {
        let op = &graph.ops[step.op];
        let kind = match op.code {
            _ if step.is_early_cast => Kind::Compute,
            Code::Kernel => Kind::Kernel,
            Code::ToHost => Kind::ToHost,
            Code::ToDevice => Kind::ToDevice,
            Code::Loop => Kind::Loop,
            Code::Branch => Kind::Branch,
            code if code.is_collective() => Kind::Collective,
            _ => Kind::Compute,
        };
        let makers = step.reads.iter().filter_map(|&buffer| fused.buffers[buffer].maker);
        let is_on_host = op.results.iter().any(|&value| graph.array(value).is_on_host);
        let opcode = if step.is_early_cast { "convert" } else { &op.raw.opcode };
        let result = op.results.last().map(|&value| graph.array(value).to_string());
        Step {
            kind,
            place: op.place,
            name: format!("{opcode} {}", result.unwrap_or_default()),
            after: makers.map(|maker| positions[maker]).collect(),
            bytes: match op.code {
                _ if step.is_early_cast => step.moved,
                Code::ToHost | Code::ToDevice => graph.array(op.inputs[0]).bytes(),
                Code::Constant | Code::Loop | Code::Branch => 0,
                Code::Update if is_on_host => 0,
                _ => step.moved - saved,
            },
            product: products::of(graph, op).filter(|_| !step.is_early_cast),
            replicas: op.results.first().and_then(|&result| replicas.of_value[result]),
            call: calls.get(&step.op).copied().filter(|_| !step.is_early_cast),
            regions: if step.is_early_cast { Vec::new() } else { op.regions.clone() },
            reads_carry: step.reads.iter().any(|&buffer| carries.is_read[buffer]),
            feeds_carry: step.makes.iter().any(|&buffer| carries.is_fed[buffer]),
        }
    };
    let saved = siblings::saved_reads(graph, fused, order);
    let steps = order.iter().map(|&step| &fused.steps[step]).zip(saved).map(described).collect();
    Region { trips: graph.regions[id].trips, steps }
}

/// Returns the larger of a collective's operand and its result, in the form that it is sent in.
pub fn bytes_on_links(graph: &Graph, op: &Op) -> Amount {
    let pairs = op.inputs.iter().zip(&op.results);
    let sent = |(&input, &result)| {
        let (operand, arrived) = (graph.array(input), graph.array(result));
        match op.code {
            // It sends no more than its operand holds, and no more than arrives.
            _ if op.raw.opcode == "ragged-all-to-all" => {
                operand.bytes_in_whole_lanes().min(arrived.bytes_in_whole_lanes())
            }
            // XLA casts the shards before it gathers them.
            Code::AllGather if memory::is_only_cast(graph, result) => {
                arrived.as_bfloat16().bytes_in_shards_like(operand)
            }
            Code::AllGather => arrived.bytes_in_shards_like(operand),
            Code::ReduceScatter => operand.bytes_in_shards_like(arrived),
            _ => operand.bytes().max(arrived.bytes()),
        }
    };
    pairs.map(sent).sum()
}

/// For each buffer of a loop's body, whether it holds a carry at the start or at the end of a trip.
struct Carries {
    is_read: Vec<bool>,
    is_fed: Vec<bool>,
}

impl Carries {
    fn of(graph: &Graph, body: RegionId, fused: &Steps) -> Carries {
        let none = vec![false; fused.buffers.len()];
        let mut carries = Carries { is_read: none.clone(), is_fed: none };
        let Some(owner) = graph.loop_of(body) else { return carries };
        for (position, &parameter) in graph.regions[body].parameters.iter().enumerate() {
            let array = graph.array(parameter);
            let is_counter = array.elements() == 1 && !array.is_float();
            if !is_counter && !graph.is_invariant(owner, position) {
                let root = graph.maker(graph.regions[body].roots[position]);
                let is_stack = root.code == Code::Update
                    && root.inputs[0] == parameter
                    && graph.only_use(parameter).is_some();
                carries.is_read[fused.parameters[position]] = true;
                carries.is_fed[fused.roots[position]] |= !is_stack;
            }
        }
        carries
    }
}
