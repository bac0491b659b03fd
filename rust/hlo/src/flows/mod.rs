//! Where values come from and what becomes of them: the facts that the rules on waste ask for.

pub mod cuts;
pub mod state;
pub mod sums;
pub mod weights;

use std::collections::HashSet;
use std::hash::Hash;

use crate::graph::{Graph, Use, ValueId};

/// Each question is about a value's neighbourhood, and is asked of thousands.
const MAX_VISITS: usize = 512;

pub enum Path<State> {
    Arrives,
    Strays,
    GoesOn(Vec<ValueId>, State),
}

/// Whether a value has a use that arrives, and none that strays.
pub fn all_paths<State: Copy + Eq + Hash>(
    graph: &Graph,
    start: (ValueId, State),
    mut follow: impl FnMut(ValueId, State, Use) -> Path<State>,
) -> bool {
    let (mut seen, mut waiting, mut has_arrived) = (HashSet::from([start]), vec![start], false);
    while let Some((value, state)) = waiting.pop() {
        for &used in &graph.values[value].uses {
            match follow(value, state, used) {
                Path::Arrives => has_arrived = true,
                Path::GoesOn(values, state) if seen.len() < MAX_VISITS => {
                    let next = values.into_iter().map(|value| (value, state));
                    waiting.extend(next.filter(|&each| seen.insert(each)));
                }
                _ => return false,
            }
        }
    }
    has_arrived
}
