//! Why the partitioner added a collective.
//!
//! XLA reshards an array at whichever op finds that its operands and its result disagree. Where
//! that op could have worked with either sharding, the cause is a nearby constraint or reshape.

use super::{breadth_first, elementwise_users, keeps_elements_apart};
use crate::Amount;
use crate::graph::{Code, Graph, Op, Place, Use, ValueId};

/// Returns the place of the constraint or the reshape that made this reshard necessary, if any.
pub fn of_reshard(graph: &Graph, reshard: &Op, is_weight: bool) -> Option<Place> {
    let constraint = |value: ValueId| graph.constraints.get(&value).copied();
    let before = || {
        let makers = |value| elementwise_operands(graph, value);
        breadth_first(reshard.inputs[0], makers).find_map(|value| {
            let place = graph.maker(value).place;
            constraint(value).or((graph.origins.primitive(place) == b"reshape").then_some(place))
        })
    };
    let after = || {
        let users = |value| elementwise_users(graph, value);
        breadth_first(reshard.results[0], users).find_map(constraint)
    };
    match consumer(graph, reshard)?.code {
        // A loop steps along a dimension that is sharded.
        Code::DynamicSlice if graph.origins.is_of_loop(graph, reshard) => before(),
        _ if is_weight => None,
        Code::Elementwise | Code::Convert | Code::Broadcast | Code::Reduce | Code::Loop => {
            after().or_else(before)
        }
        Code::Product => before(),
        _ => None,
    }
}

/// Tells whether a product or a kernel reads the collective's result.
pub fn feeds_product(graph: &Graph, collective: &Op) -> bool {
    let code = consumer(graph, collective).map(|op| op.code);
    matches!(code, Some(Code::Product | Code::RaggedProduct | Code::Kernel))
}

/// Returns the first op that reads a collective's result and does more than rearrange it.
fn consumer<'g>(graph: &'g Graph, collective: &'g Op) -> Option<&'g Op<'g>> {
    let user = |op: &&Op| match *graph.values[*op.results.first()?].uses.first()? {
        Use::Input(user, _) => Some(&graph.ops[user]),
        Use::Root(..) => None,
    };
    let mut users = std::iter::successors(Some(collective), user);
    users.find(|op| !op.code.is_collective() && !matches!(op.code, Code::Reshape | Code::Transpose))
}

fn elementwise_operands(graph: &Graph, value: ValueId) -> Vec<ValueId> {
    let op = graph.maker(value);
    if keeps_elements_apart(op.code) {
        op.inputs.clone()
    } else {
        Vec::from_iter(graph.original(value))
    }
}

/// For the sum of a product's partial results, returns the bytes of that product's operands.
pub fn bytes_of_factors(graph: &Graph, sum: &Op) -> Option<Amount> {
    let product = graph.maker(sum.inputs[0]);
    let factors = (product.code == Code::Product).then(|| &product.inputs[..2])?;
    Some(factors.iter().map(|&factor| graph.array(factor).bytes()).sum())
}
