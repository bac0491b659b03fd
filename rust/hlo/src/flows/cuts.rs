//! How much of a gathered array a device goes on to use.

use super::{Path, all_paths, enclosing, keeps_elements_apart};
use crate::Amount;
use crate::graph::{Code, Graph, Op, Use, ValueId};
use crate::positions::Positions;

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
struct Gathered {
    /// Where the gathered dimension is now, if that is known.
    dimension: Option<usize>,
    /// No op has mixed its elements yet, so a slice along any dimension wastes the gather.
    is_unmixed: bool,
}

/// Tells whether each device keeps only its own shard of the gathered array, or of what is computed
/// from it.
pub fn is_cut_again(graph: &Graph, positions: &mut Positions, gather: &Op) -> bool {
    let dimension = gather.raw.dimensions.first().map(|&each| each as usize);
    let start = (gather.results[0], Gathered { dimension, is_unmixed: true });
    all_paths(graph, start, |value, state, used| {
        if let Some(values) = graph.renamed(used) {
            return Path::Continues(values, state);
        }
        let Use::Input(user, position) = used else { return Path::Fails };
        let op = &graph.ops[user];
        let wastes = |cut: &(usize, _)| state.is_unmixed || state.dimension == Some(cut.0);
        if position == 0 && positions.cuts(graph, op).iter().any(wastes) {
            return Path::Matches;
        }
        let next = Gathered {
            dimension: state.dimension.and_then(|each| carried(graph, op, position, value, each)),
            is_unmixed: state.is_unmixed
                && (op.code.only_moves() || matches!(op.code, Code::AllGather | Code::Elementwise)),
        };
        if next.is_unmixed || next.dimension.is_some() {
            Path::Continues(op.results.clone(), next)
        } else {
            Path::Fails
        }
    })
}

/// Returns the share of the gathered elements that is left, if every use selects from them or
/// reduces them, as a slice, a lookup, a top-k or an argmax does.
pub fn kept_share(graph: &Graph, gather: &Op) -> Option<f64> {
    let mut kept = 0.0;
    let all_shrink = all_paths(graph, (gather.results[0], ()), |value, (), used| {
        if let Some(values) = graph.renamed(used) {
            return Path::Continues(values, ());
        }
        let Use::Input(user, position) = used else { return Path::Fails };
        let op = &graph.ops[user];
        let left = op.results.iter().map(|&result| graph.array(result).elements()).max();
        let selects = match op.code {
            Code::Slice | Code::DynamicSlice | Code::Gather => position == 0,
            Code::Other => op.raw.opcode == "topk" || op.raw.target.contains("TopK"),
            code => code == Code::Reduce,
        };
        match left.filter(|&left| selects && left < graph.array(value).elements()) {
            Some(left) => {
                kept += left as f64 * runs_for_each(graph, op, gather);
                Path::Matches
            }
            None if keeps_elements_apart(op.code) || op.raw.opcode == "sort" => {
                Path::Continues(op.results.clone(), ())
            }
            None => Path::Fails,
        }
    });
    let share = kept / graph.array(gather.results[0]).elements() as f64;
    (all_shrink && share < 1.0).then_some(share)
}

/// Counts the runs of `user` for each run of `maker`. A loop of unknown length may run for ever.
fn runs_for_each(graph: &Graph, user: &Op, maker: &Op) -> f64 {
    let is_shared = |region| enclosing(graph, maker.within).any(|outer| outer == region);
    let own = enclosing(graph, user.within).take_while(|&region| !is_shared(region));
    own.map(|region| graph.regions[region].trips.map_or(f64::INFINITY, |n| n as f64)).product()
}

/// Finds a dimension of an input in the result, if the op treats each index along it separately.
fn carried(graph: &Graph, op: &Op, position: usize, input: ValueId, at: usize) -> Option<usize> {
    let (before, after) = (&graph.array(input).sizes, &graph.array(*op.results.first()?).sizes);
    let (listed, dimension) = (&op.raw.dimensions, at as i64);
    let size = *before.get(at)?;
    let found = match op.code {
        Code::Transpose => listed.iter().position(|&each| each == dimension)?,
        Code::Broadcast => *listed.get(at)? as usize,
        Code::Reshape => {
            let ahead = |sizes: &[i64]| sizes.iter().map(|&n| Amount::from(n)).product::<Amount>();
            (0..after.len()).rfind(|&k| ahead(&after[..k]) == ahead(&before[..at]))?
        }
        Code::Product => in_product(graph, op, position, dimension)?,
        Code::Reduce if op.raw.opcode == "reduce" && !listed.contains(&dimension) => {
            (0..dimension).filter(|each| !listed.contains(each)).count()
        }
        Code::Elementwise | Code::Convert | Code::Slice | Code::AllReduce | Code::AllGather => at,
        // What the partitioner cannot split, such as top-k, works along the last dimension.
        Code::Other if at + 1 < before.len() && !listed.contains(&dimension) => at,
        _ => return None,
    };
    (op.code == Code::Reshape || after.get(found) == Some(&size)).then_some(found)
}

/// A product's result has the batch dimensions, then the left's other ones, then the right's.
fn in_product(graph: &Graph, op: &Op, position: usize, dimension: i64) -> Option<usize> {
    let dot = op.raw.dot.as_deref()?;
    let sides =
        [(&dot.left_batch, &dot.left_contracting), (&dot.right_batch, &dot.right_contracting)];
    let free = |side: usize| {
        let (batch, contracted) = sides[side];
        let all = 0..graph.array(op.inputs[side]).sizes.len() as i64;
        all.filter(|each| !batch.contains(each) && !contracted.contains(each))
    };
    let batch = sides.get(position)?.0;
    batch.iter().position(|&each| each == dimension).or_else(|| {
        let ahead = batch.len() + if position == 1 { free(0).count() } else { 0 };
        Some(ahead + free(position).position(|each| each == dimension)?)
    })
}
