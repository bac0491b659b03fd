//! What the reader finds in a module, as plain data. Sizes are those of one device.
//!
//! Python gets each struct as a dict. `_inspect/partitioner/summary.py` has a class with the same
//! fields for each, so a new field is one line here and one there.

use std::collections::HashMap;

use serde::Serialize;

pub use crate::flows::invariants::Hoisted;
use crate::flows::{Flows, causes, cuts, state, sums, weights};
use crate::graph::{Code, ENTRY, Graph, Op, ValueId};
pub use crate::graph::{Phase, Place};
pub use crate::kernels::Kernel;
use crate::memory::{self, Temporaries};
use crate::positions::Positions;
use crate::proto::Module;
pub use crate::work::{Kind, Region};
use crate::{Amount, Error, Groups, Result, ensure, kernels, work};

#[derive(Debug, Serialize)]
pub struct Summary {
    /// The frame with the id 1 comes first.
    pub frames: Vec<Frame>,
    /// The id of a frame and the name of an op, for each `Place::origin` from 1.
    pub origins: Vec<(u32, String)>,
    /// The groups of collectives, and the sets of devices that are replicas of each other.
    pub groups: Vec<Groups>,
    pub transfers: Vec<Transfer>,
    /// Each distinct call of a Pallas kernel.
    pub kernels: Vec<Kernel>,
    /// The whole program comes first.
    pub regions: Vec<Region>,
    pub arguments: Vec<Argument>,
    pub results: Vec<Buffer>,
    /// Those alive at the peak.
    pub temporaries: Vec<Buffer>,
    /// The bytes of temporaries at each step.
    pub moments: Vec<(Amount, Place)>,
    pub gaps: Vec<Gap>,
}

#[derive(Debug, Serialize)]
pub struct Frame {
    pub file: String,
    pub line: u32,
    pub function: String,
    /// Less than this frame's own id, and 0 for none.
    pub caller: u32,
}

#[derive(Debug, Serialize)]
pub struct Transfer {
    pub kind: String,
    /// An index into `Summary::groups`.
    pub groups: usize,
    pub shape: String,
    pub bytes: Amount,
    /// What its time depends on: the larger of its operand and its result, as it is sent.
    pub moved_bytes: Amount,
    /// How often it runs in one call, or None in a loop of unknown length.
    pub runs: Option<u64>,
    /// How often it runs if each loop of unknown length takes one step.
    pub known_runs: u64,
    pub place: Place,
    /// Each device keeps only its own piece of what this gathers.
    pub is_cut_again: bool,
    /// This sum is only used in a wider type.
    pub is_widened: bool,
    /// This sum's results are only added up over a loop's steps. After it, so many runs would do.
    pub runs_needed: Option<u64>,
    /// The constraint or the reshape that made XLA add this reshard.
    pub cause: Option<Place>,
    /// It moves a weight, or the update of one, and no activations.
    pub is_weight: bool,
    pub feeds_product: bool,
    /// The share of what this gathers that is used, if the rest is dropped.
    pub kept_share: Option<f64>,
    /// A loop repeats it with the same operands.
    pub hoisted: Option<Hoisted>,
    /// It sums the results of a product, whose operands have so many bytes.
    pub factor_bytes: Option<Amount>,
}

#[derive(Debug, Serialize)]
pub struct Buffer {
    pub shape: String,
    pub bytes: Amount,
    pub place: Place,
    /// How many layers' gathered weights it holds.
    pub gathered_layers: u64,
    /// Its size without the padding to whole tiles.
    pub unpadded_bytes: Amount,
    /// How many steps of a loop have stacked their arrays in it, or else 1.
    pub steps: u64,
    /// The devices that hold the same, as an index into `Summary::groups`.
    pub replicas: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct Argument {
    /// JAX's name for it, which is its pytree path.
    pub name: String,
    pub shape: String,
    pub bytes: Amount,
    pub elements: Amount,
    /// The result that is its new version.
    pub updated_by: Option<usize>,
    /// The result that takes its place.
    pub donated_to: Option<usize>,
    pub is_multiplied: bool,
    /// That of the first op that reads it.
    pub place: Place,
    /// The devices that hold the same shard, as an index into `Summary::groups`.
    pub replicas: Option<usize>,
}

/// An op whose cost the figures leave out, wholly or in part.
#[derive(Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Gap {
    /// `loop`, `branch`, `host`, `host compute`, `random`, `dtype`, `callback` or `op`.
    pub kind: &'static str,
    pub name: String,
    pub place: Place,
}

pub(crate) fn of(module: &Module, graph: &Graph, found: Vec<Gap>) -> Result<Summary> {
    let frames = frames(module)?;
    let origins = graph.origins.list.iter();
    let origins: Vec<_> = origins.map(|&(frame, name)| (frame, text(name))).collect();
    let is_known = origins.iter().all(|&(frame, _)| frame as usize <= frames.len());
    ensure(is_known, || "an op's stack frame is missing".into())?;
    let flows = Flows::of(module, graph)?;
    let Flows { state, replicas, .. } = &flows;
    let steps = memory::fuse(graph);
    let (Temporaries { at_peak, moments, .. }, orders) =
        memory::temporaries(graph, &steps, &state.donations);
    let temporary = |each: &memory::steps::Buffer| {
        let (array, whole) = (graph.array(each.value), buffer(graph, &flows, each.value));
        let array = if each.is_narrowed { array.as_bfloat16() } else { array.clone() };
        let (shape, unpadded_bytes) = (array.to_string(), array.bytes());
        Buffer { shape, bytes: each.bytes, unpadded_bytes, ..whole }
    };
    let result = |(&root, &replicas)| Buffer { replicas, ..buffer(graph, &flows, root) };
    let mut positions = Positions::default();
    let (mut transfers, mut kernels, mut calls) = (Vec::new(), HashMap::new(), HashMap::new());
    for (id, op) in graph.ops.iter().enumerate() {
        if op.code.is_collective() {
            calls.insert(id, transfers.len());
            transfers.push(collective(graph, &flows, &mut positions, op));
        } else if op.code == Code::Kernel {
            let (kernel, next) = (kernels::of(module, graph, &mut positions, op), kernels.len());
            calls.insert(id, *kernels.entry(kernel).or_insert(next));
        }
    }
    let mut kernels: Vec<_> = kernels.into_iter().collect();
    kernels.sort_by_key(|&(_, index)| index);
    let region = |id| work::region(graph, id, &steps[id], &orders[id], &calls, replicas);
    let mut gaps: Vec<_> = graph.ops.iter().flat_map(|op| gaps(graph, op)).chain(found).collect();
    gaps.sort();
    gaps.dedup();
    Ok(Summary {
        frames,
        origins,
        groups: replicas.groups.clone(),
        transfers,
        kernels: kernels.into_iter().map(|(kernel, _)| kernel).collect(),
        regions: (0..steps.len()).map(region).collect(),
        arguments: arguments(graph, &flows),
        results: graph.regions[ENTRY].roots.iter().zip(&replicas.of_result).map(result).collect(),
        temporaries: at_peak.iter().map(temporary).collect(),
        moments: moments.iter().map(|&(bytes, op)| (bytes, graph.ops[op].place)).collect(),
        gaps,
    })
}

fn frames(module: &Module) -> Result<Vec<Frame>> {
    let Some(index) = &module.stack_frames else { return Ok(Vec::new()) };
    let frames = (1..).zip(&index.frames).map(|(id, frame)| {
        let location = index.locations.get((frame.location as usize).checked_sub(1)?)?;
        let name =
            |names: &[Vec<u8>], id: u32| Some(text(names.get((id as usize).checked_sub(1)?)?));
        (frame.caller < id).then_some(Frame {
            file: name(&index.files, location.file)?,
            line: location.line,
            function: name(&index.functions, location.function).unwrap_or_default(),
            caller: frame.caller,
        })
    });
    frames.collect::<Option<_>>().ok_or_else(|| Error("a stack frame is broken".into()))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn collective(graph: &Graph, flows: &Flows, positions: &mut Positions, op: &Op) -> Transfer {
    let bytes = |values: &[ValueId]| -> Amount {
        values.iter().map(|&each| graph.array(each).bytes()).sum()
    };
    let shapes: Vec<_> = op.results.iter().map(|&each| graph.array(each).to_string()).collect();
    let is_sum = op.is_sum && op.code != Code::Exchange;
    let after = (is_sum && op.code == Code::AllReduce).then(|| sums::accumulating_loop(graph, op));
    let count = graph.count(op.within);
    let runs_needed = after.flatten().map(|body| match (count, graph.regions[body].trips) {
        (Some(count), Some(trips)) => count / trips.max(1),
        _ => 1,
    });
    let is_scatter = op.code == Code::ReduceScatter;
    let is_weight =
        !flows.activations[op.inputs[0]] || weights::is_update(graph, op.results[0], &flows.state);
    let is_reshard = matches!(op.code, Code::AllGather | Code::Exchange);
    Transfer {
        kind: if is_scatter { "reduce-scatter".into() } else { op.raw.opcode.clone() },
        groups: op.groups,
        shape: shapes.join(", "),
        bytes: bytes(&op.results),
        moved_bytes: work::bytes_on_links(graph, op),
        runs: count,
        known_runs: graph.known_count(op.within),
        place: op.place,
        is_cut_again: op.code == Code::AllGather && cuts::is_cut_again(graph, positions, op),
        is_widened: is_sum && sums::is_widened(graph, op),
        runs_needed,
        cause: is_reshard.then(|| causes::of_reshard(graph, op, is_weight)).flatten(),
        is_weight,
        feeds_product: causes::feeds_product(graph, op),
        kept_share: (op.code == Code::AllGather).then(|| cuts::kept_share(graph, op)).flatten(),
        hoisted: flows.invariants.hoisted(graph, op),
        factor_bytes: is_sum.then(|| causes::bytes_of_factors(graph, op)).flatten(),
    }
}

fn buffer(graph: &Graph, flows: &Flows, value: ValueId) -> Buffer {
    // What a loop stacks is known by the line that computes or gathers it, not by that of the loop.
    let named = weights::stacked(graph, value).map_or(value, |piece| {
        let within = graph.maker(piece).within;
        let is_computed = |&each: &ValueId| {
            let op = graph.maker(each);
            op.within == within && op.code != Code::Parameter
        };
        let computed = || weights::sources(graph, piece).take_while(is_computed);
        let gathered = computed().find(|&each| graph.maker(each).code == Code::AllGather);
        gathered.or_else(|| computed().last()).unwrap_or(value)
    });
    Buffer {
        shape: graph.array(value).to_string(),
        bytes: graph.array(value).footprint(),
        place: graph.maker(named).place,
        gathered_layers: weights::gathered_layers(graph, value),
        unpadded_bytes: graph.array(value).bytes(),
        steps: weights::stacked(graph, value).map_or(1, |_| weights::first_size(graph, value)),
        replicas: flows.replicas.of_value[value],
    }
}

fn arguments(graph: &Graph, flows: &Flows) -> Vec<Argument> {
    let (state, multiplied) = (&flows.state, weights::multiplied(graph));
    // A model adds to its input too, layer by layer, but that is no state.
    let has_gradients = graph.ops.iter().any(|op| op.place.phase == Phase::Backward);
    let argument = |(index, &value): (usize, &ValueId)| {
        let (array, metadata) = (graph.array(value), graph.maker(value).raw.metadata.as_ref());
        let result = |pairs: &state::Pairs| pairs.iter().position(|&each| each == Some(index));
        Argument {
            name: text(metadata.map_or(&[], |each| &each.name)),
            shape: array.to_string(),
            bytes: array.footprint(),
            elements: array.elements(),
            updated_by: result(&state.updates)
                .filter(|_| has_gradients || !weights::is_batch(graph, value)),
            donated_to: result(&state.donations),
            is_multiplied: multiplied.contains(&index),
            place: graph.maker(value).place,
            replicas: flows.replicas.of_value[value],
        }
    };
    graph.regions[ENTRY].parameters.iter().enumerate().map(argument).collect()
}

fn gaps(graph: &Graph, op: &Op) -> Vec<Gap> {
    const COSTLY: [&str; 5] = ["custom-call", "fft", "cholesky", "triangular-solve", "sort"];
    let found = [
        ("loop", op.code == Code::Loop && graph.regions[op.regions[0]].trips.is_none()),
        ("branch", op.code == Code::Branch),
        ("host", matches!(op.code, Code::ToHost | Code::ToDevice)),
        ("callback", matches!(op.raw.opcode.as_str(), "send" | "recv")),
        ("op", op.code == Code::Other && COSTLY.contains(&op.raw.opcode.as_str())),
    ];
    let name = if op.raw.target.is_empty() { &op.raw.opcode } else { &op.raw.target };
    let found = found.into_iter().filter(|&(_, holds)| holds);
    found.map(|(kind, _)| Gap { kind, name: name.clone(), place: op.place }).collect()
}
