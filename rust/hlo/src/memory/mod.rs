//! An estimate of the memory that the TPU compiler would need, made by taking its own steps in
//! outline: cast weights before loops, fuse ops, order what is left, overlap transfers with
//! compute, and place the arrays.

mod casts;
mod fusion;
mod lifetimes;
mod order;
mod overlap;
pub mod siblings;
pub mod steps;

use crate::Amount;
use crate::flows::state::Pairs;
use crate::graph::{Code, ENTRY, Graph, OpId, RegionId};
pub use casts::is_only_cast;
use lifetimes::Lifetimes;
use steps::{Buffer, StepId, Steps};

/// What a region needs beside its parameters and results.
#[derive(Clone, Default)]
pub struct Temporaries {
    pub peak: Amount,
    pub at_peak: Vec<Buffer>,
    /// The bytes in use during each step, with the steps of inner regions in their place.
    pub moments: Vec<(Amount, OpId)>,
}

/// The steps of each region.
pub fn fuse(graph: &Graph) -> Vec<Steps> {
    let casts = casts::Casts::of(graph);
    let fusion = fusion::Fusion::of(graph, &casts);
    (0..graph.regions.len()).map(|region| steps::of(graph, &casts, &fusion, region)).collect()
}

/// Also returns the order of each region's steps that the figures rest on.
pub fn temporaries(
    graph: &Graph,
    all: &[Steps],
    donations: &Pairs,
) -> (Temporaries, Vec<Vec<StepId>>) {
    let mut orders = vec![Vec::new(); all.len()];
    let mut found = of_region(graph, all, ENTRY, donations, &mut orders);
    let constants =
        all.iter().flat_map(|steps| steps.constants.iter().map(|&id| steps.buffers[id]));
    let bytes: Amount = constants.clone().map(|constant| constant.bytes).sum();
    found.at_peak.extend(constants);
    found.moments.iter_mut().for_each(|moment| moment.0 += bytes);
    (Temporaries { peak: found.peak + bytes, ..found }, orders)
}

/// For each result of a loop's body or a branch, the parameter whose place it takes.
fn updated_in_place(graph: &Graph, id: RegionId) -> Pairs {
    let region = &graph.regions[id];
    let Some(owner) = region.owner.map(|owner| &graph.ops[owner]) else { return Pairs::new() };
    if owner.code == Code::Loop {
        let is_body = graph.loop_of(id).is_some();
        return (0..region.roots.len()).map(|at| is_body.then_some(at)).collect();
    }
    let pairs = steps::overwritten(graph, owner);
    let parameter =
        |result| region.arguments.iter().position(|input| Some(input) == pairs.get(result));
    owner.results.iter().map(parameter).collect()
}

fn of_region(
    graph: &Graph,
    all: &[Steps],
    region: RegionId,
    donations: &Pairs,
    orders: &mut [Vec<StepId>],
) -> Temporaries {
    let steps = &all[region];
    let mut of_inner =
        |&inner: &RegionId| of_region(graph, all, inner, &updated_in_place(graph, inner), orders);
    let inner: Vec<_> = (steps.steps.iter())
        .map(|step| {
            graph.ops[step.op]
                .regions
                .iter()
                .filter(|_| !step.is_early_cast)
                .map(&mut of_inner)
                .max_by_key(|each| each.peak)
        })
        .collect();
    let inner_peak = |step: usize| inner[step].as_ref().map_or(0, |each| each.peak);

    // XLA too tries several orders, and keeps the one that needs least.
    let candidates = order::candidates(steps, donations).into_iter().map(|order| {
        let lifetimes = Lifetimes::of(steps, &order, donations);
        let usage = lifetimes.usage();
        let totals = order.iter().zip(&usage).map(|(&step, own)| own + inner_peak(step));
        let highest = totals.enumerate().max_by_key(|&(time, total)| (total, !time));
        (highest, order, lifetimes, usage)
    });
    let best = candidates.min_by_key(|each| each.0.map(|(_, total)| total));
    let Some((Some((time, peak)), order, lifetimes, usage)) = best else {
        return Temporaries::default();
    };

    let mut at_peak: Vec<_> = lifetimes.alive(time).map(|id| steps.buffers[id]).collect();
    at_peak.extend(inner[order[time]].iter().flat_map(|each| &each.at_peak));
    let mut moments = Vec::new();
    for (&step, own) in order.iter().zip(usage) {
        moments.push((own, steps.steps[step].op));
        let within = inner[step].iter().flat_map(|each| &each.moments);
        moments.extend(within.map(|&(bytes, op)| (own + bytes, op)));
    }
    orders[region] = order;
    Temporaries { peak, at_peak, moments }
}
