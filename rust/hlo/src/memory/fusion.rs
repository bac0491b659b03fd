//! Which values reach memory, and which are computed inside the ops that use them.
//!
//! A TPU runs cheap ops as part of a neighbour: of a reduction, of an update, or on either side of
//! a product. It repeats them for each user, unless that would keep more in memory than it saves.

use super::casts::Casts;
use crate::Amount;
use crate::graph::{Code, Graph, OpId, Use, ValueId};

/// A value of up to this many bytes is always stored, which keeps chains of scalars short.
pub const TINY: Amount = 4096;
/// How many times its own size a value with one user may keep alive by not being stored.
const MAX_HELD: Amount = 4;

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Stored,
    /// It lies between a product and the value that the product's fusion stores.
    Fused,
    /// Whether it is stored depends on the size of what it reads.
    Open,
}

pub struct Fusion {
    choices: Vec<Choice>,
}

pub fn is_cheap(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        Fill | Elementwise
            | Convert
            | Broadcast
            | Reshape
            | Transpose
            | Slice
            | DynamicSlice
            | Rearrange
    )
}

impl Fusion {
    pub fn of(graph: &Graph, casts: &Casts) -> Fusion {
        let choice = |value: ValueId| {
            let mut uses = graph.values[value].uses.iter();
            let can_fuse = is_cheap(graph.maker(value).code)
                && !graph.array(value).is_on_host
                && uses.all(|&used| takes_fused(graph, casts, value, used));
            if can_fuse { Choice::Open } else { Choice::Stored }
        };
        let mut choices: Vec<_> = (0..graph.values.len()).map(choice).collect();
        let nearest = nearest_products(graph);
        for op in graph.ops.iter().filter(|op| op.code == Code::Product) {
            let chain = output_chain(graph, &nearest, op.results[0]);
            // The fusion ends at the smallest value of the chain, and the last of equals. An update is written in place.
            let cost = |&(_, &value): &(usize, &ValueId)| match graph.maker(value).code {
                Code::Update => 0,
                _ => graph.array(value).bytes(),
            };
            let end = chain.iter().enumerate().rev().min_by_key(cost).map_or(0, |each| each.0);
            chain[..end].iter().for_each(|&value| choices[value] = Choice::Fused);
            choices[chain[end]] = Choice::Stored;
        }
        Fusion { choices }
    }

    /// `held` is the memory that stays alive for as long as the value is not stored.
    pub fn stores(&self, graph: &Graph, value: ValueId, held: Amount) -> bool {
        if self.choices[value] != Choice::Open {
            return self.choices[value] == Choice::Stored;
        }
        let (size, uses) = (graph.array(value).footprint(), &graph.values[value].uses);
        let user = |used: &Use| if let Use::Input(op, _) = *used { Some(op) } else { None };
        let only_user = uses
            .first()
            .and_then(user)
            .filter(|&op| uses.iter().all(|each| user(each) == Some(op)));
        // A product and a broadcast read each element many times.
        let is_read_once = only_user
            .is_some_and(|op| !matches!(graph.ops[op].code, Code::Product | Code::Broadcast));
        // Small operands, such as the maximum of each row, do not count against it.
        size <= TINY || held > if is_read_once { MAX_HELD * size } else { size + size / 8 }
    }
}

fn takes_fused(graph: &Graph, casts: &Casts, value: ValueId, used: Use) -> bool {
    let Use::Input(user, position) = used else { return false };
    let op = &graph.ops[user];
    let is_filled = matches!(graph.maker(value).code, Code::Fill | Code::Broadcast);
    match op.code {
        Code::Product | Code::Reduce => true,
        // These fill the array that they go on to update.
        Code::Update => position > 0 || is_filled,
        Code::Scatter => position < op.results.len() && is_filled,
        Code::Loop if graph.is_invariant(op, position) => casts.is_early(user, position),
        Code::Loop => is_filled,
        code => is_cheap(code),
    }
}

/// Returns the op that could be fused onto the output of the product that makes this value.
fn next_in_chain(graph: &Graph, value: ValueId) -> Option<OpId> {
    let code = graph.maker(value).code;
    let (user, position) =
        graph.only_use(value).filter(|_| code == Code::Product || is_cheap(code))?;
    let follows = match graph.ops[user].code {
        Code::Elementwise | Code::Convert | Code::Reshape | Code::Transpose => true,
        Code::Reduce => graph.ops[user].results.len() == 1,
        Code::Update => position == 1,
        _ => false,
    };
    follows.then_some(user)
}

/// Returns for each op the distance to the nearest product, and the input that leads there. A fusion
/// holds one product, so an op joins that of the nearest.
fn nearest_products(graph: &Graph) -> Vec<Option<(usize, ValueId)>> {
    let mut nearest: Vec<Option<(usize, ValueId)>> = vec![None; graph.ops.len()];
    for (id, op) in graph.ops.iter().enumerate() {
        let distance =
            if op.code == Code::Product { Some(0) } else { nearest[id].map(|each| each.0) };
        if let Some(distance) = distance
            && let Some(user) = next_in_chain(graph, op.results[0])
            && nearest[user].is_none_or(|other| distance + 1 < other.0)
        {
            nearest[user] = Some((distance + 1, op.results[0]));
        }
    }
    nearest
}

fn output_chain(
    graph: &Graph,
    nearest: &[Option<(usize, ValueId)>],
    start: ValueId,
) -> Vec<ValueId> {
    let next = |&value: &ValueId| {
        let user = next_in_chain(graph, value)?;
        (nearest[user]?.1 == value).then(|| graph.ops[user].results[0])
    };
    std::iter::successors(Some(start), next).collect()
}
