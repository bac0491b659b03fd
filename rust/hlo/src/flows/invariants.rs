//! Collectives that a loop repeats with the same operands.

use serde::Serialize;

use super::{enclosing, propagate};
use crate::Amount;
use crate::graph::{Code, Graph, Op, RegionId};

/// A set of loops round a value, with one bit for each depth. Reading has bounded that depth.
type Loops = u64;

/// What a collective would take if it ran before the loops that do not change its operands.
#[derive(Debug, Serialize)]
pub struct Hoisted {
    /// It now runs this many times as often. None if such a loop has an unknown length.
    pub repeats: Option<u64>,
    /// The results that would then be kept, one for each step of the inner loops that do.
    pub bytes: Amount,
}

/// For each value, the loops from step to step of which it may change.
pub struct Invariants(Vec<Loops>);

impl Invariants {
    pub fn of(graph: &Graph) -> Self {
        Invariants(propagate(graph, |value, operands: &[Loops]| {
            let (op, index) = (graph.maker(value), graph.values[value].index);
            let loops = operands.iter().fold(0, |all, loops| all | loops);
            match (op.code, graph.loop_of(op.within)) {
                (Code::Parameter, Some(owner)) if !graph.is_invariant(owner, index) => {
                    loops | bit(graph, op.within)
                }
                (Code::Loop, _) => loops & !bit(graph, op.regions[0]),
                _ => loops,
            }
        }))
    }

    pub fn hoisted(&self, graph: &Graph, collective: &Op) -> Option<Hoisted> {
        let changing = collective.inputs.iter().fold(0, |all, &input| all | self.0[input]);
        let bytes = collective.results.iter().map(|&value| graph.array(value).bytes()).sum();
        let (mut hoisted, mut kept) = (None::<Hoisted>, bytes);
        for body in enclosing(graph, collective.within) {
            let trips = graph.regions[body].trips;
            if graph.loop_of(body).is_none() || trips.is_some_and(|trips| trips <= 1) {
                continue;
            }
            if changing & bit(graph, body) == 0 {
                let inner = hoisted.map_or(Some(1), |inner| inner.repeats);
                let repeats = inner.zip(trips).map(|(inner, trips)| inner.saturating_mul(trips));
                hoisted = Some(Hoisted { repeats, bytes: kept });
            } else if let Some(trips) = trips {
                kept = Amount::saturating_mul(kept, trips.into());
            } else {
                break;
            }
        }
        hoisted
    }
}

fn bit(graph: &Graph, region: RegionId) -> Loops {
    1 << (enclosing(graph, region).count() - 1)
}
