//! Random bits of which each device keeps only its own shard.
//!
//! The CPU's partitioner has every device draw the whole array, and then slices it. The TPU's has
//! each draw only its shard, if it is given `--xla_tpu_spmd_rng_bit_generator_unsafe`, as trainers
//! that use the `rbg` generators do. So here the slice stands for the draw, and the whole array is empty.

use crate::graph::{Code, Graph, Op, ValueId};
use crate::summary::Gap;

/// Returns a gap for each draw that was shrunk, named after the whole array.
pub fn shard(graph: &mut Graph) -> Vec<Gap> {
    let mut shrunk = Vec::new();
    for id in 0..graph.ops.len() {
        let op = &graph.ops[id];
        let ("rng-bit-generator", &[_, bits]) = (op.raw.opcode.as_str(), &op.results[..]) else {
            continue;
        };
        // An array that does not divide evenly is padded first.
        let padded = added_user(graph, op, bits).filter(|user| user.raw.opcode == "pad");
        let whole = padded.map_or(bits, |pad| pad.results[0]);
        if let Some(slice) = added_user(graph, op, whole).filter(|op| op.code == Code::DynamicSlice)
        {
            shrunk.push(Gap {
                kind: "random",
                name: graph.array(bits).to_string(),
                place: op.place,
            });
            let slice = graph.values[slice.results[0]].op;
            graph.ops[slice].code = Code::Other;
            graph.values[whole].array.sizes.fill(0);
            graph.values[bits].array.sizes.fill(0);
        }
    }
    shrunk
}

/// The only op that reads a value, if the partitioner added it and the program did not ask for it.
fn added_user<'g, 'a>(graph: &'g Graph<'a>, draw: &Op, value: ValueId) -> Option<&'g Op<'a>> {
    let user = &graph.ops[graph.only_use(value).filter(|&(_, position)| position == 0)?.0];
    let metadata = user.raw.metadata.as_ref().filter(|metadata| !metadata.name.is_empty());
    (metadata.is_none() || metadata == draw.raw.metadata.as_ref()).then_some(user)
}
