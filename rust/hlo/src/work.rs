//! The time that a device spends on its own: each step takes as long as its products or its reads
//! and writes do, whichever is longer.

use std::collections::BTreeMap;

use crate::graph::{Code, Graph, Place, RegionId};
use crate::memory::steps::Steps;
use crate::{Amount, flops};

/// Each per second.
#[derive(Clone, Copy)]
pub struct Speeds {
    pub flops: f64,
    pub bytes: f64,
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Work {
    pub place: Place,
    pub flops: Amount,
    pub seconds: f64,
}

pub type ByPlace = BTreeMap<Place, Work>;

/// A loop of unknown length counts once, and of several branches the slowest counts.
pub fn of(graph: &Graph, all: &[Steps], region: RegionId, speeds: Speeds) -> ByPlace {
    let mut found = ByPlace::new();
    let trips = graph.regions[region].trips.unwrap_or(1);
    let mut add = |place: Place, work: Work| {
        let total = found.entry(place).or_insert(Work { place, ..Work::default() });
        total.flops = total.flops.saturating_add(work.flops.saturating_mul(trips.into()));
        total.seconds += work.seconds * trips as f64;
    };
    for step in &all[region].steps {
        let op = &graph.ops[step.op];
        let inner = op.regions.iter().map(|&each| of(graph, all, each, speeds));
        match op.code {
            Code::Loop => inner.flatten().for_each(|(place, work)| add(place, work)),
            Code::Branch => {
                let seconds = |each: &ByPlace| each.values().map(|work| work.seconds).sum::<f64>();
                let slowest = inner.max_by(|a, b| seconds(a).total_cmp(&seconds(b)));
                slowest.into_iter().flatten().for_each(|(place, work)| add(place, work));
            }
            Code::Constant | Code::ToHost | Code::ToDevice => {}
            code if code.is_collective() => {}
            _ => {
                let flops = flops::of(graph, op);
                let computing = flops as f64 * flops::passes(graph, op) / speeds.flops;
                let moving = op.kernel.bytes.unwrap_or(step.moved) as f64 / speeds.bytes;
                add(op.place, Work { place: op.place, flops, seconds: computing.max(moving) });
            }
        }
    }
    found
}
