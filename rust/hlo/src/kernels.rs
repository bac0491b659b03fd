//! What a module holds of a Pallas kernel: its Mosaic body, and the constants that it is called with.

use serde::Serialize;

use crate::graph::{Code, Graph, Op, ValueId};
use crate::positions::{self, Positions};
use crate::proto::Module;
use crate::{Amount, config};

/// A larger operand cannot be a table in a core's scalar memory.
const MAX_TABLE: Amount = 1 << 20;
/// How many casts, reshapes and slices may lie between a constant and a kernel.
const MAX_DEPTH: usize = 32;

#[derive(Debug, Eq, Hash, PartialEq, Serialize)]
pub struct Kernel {
    /// Mosaic's MLIR bytecode, in base64.
    pub body: String,
    /// The operands, and then the results.
    pub arrays: Vec<KernelArray>,
    /// What its author states in a `cost_estimate`.
    pub stated_flops: Option<u64>,
    pub stated_bytes: Option<u64>,
    /// The `vmem_limit_bytes` that its author asks for.
    pub vmem_limit: Option<u64>,
    pub communicates: bool,
}

#[derive(Debug, Eq, Hash, PartialEq, Serialize)]
pub struct KernelArray {
    pub sizes: Vec<i64>,
    /// The elements of an integer constant, such as the blocks that a mask leaves.
    pub values: Option<Vec<i64>>,
}

pub fn of(module: &Module, graph: &Graph, positions: &mut Positions, op: &Op) -> Kernel {
    let config = config::parsed(module, op.raw);
    let call = &config["custom_call_config"];
    // Tables come first, so the first operand that is no integer ends them.
    let tables = op.inputs.iter().take_while(|&&value| !graph.array(value).is_float()).count();
    let array = |(position, &value): (usize, &ValueId)| KernelArray {
        sizes: graph.array(value).sizes.clone(),
        values: (position < tables).then(|| constant(graph, positions, value, 0)).flatten(),
    };
    Kernel {
        body: call["body"].as_str().unwrap_or_default().into(),
        arrays: op.inputs.iter().chain(&op.results).enumerate().map(array).collect(),
        stated_flops: config::number(&call["cost_estimate"]["flops"]),
        stated_bytes: config::number(&call["cost_estimate"]["bytes_accessed"]),
        vmem_limit: config::number(&config["scoped_memory_configs"][0]["size"]),
        communicates: communicates(module, op),
    }
}

/// Tells whether a kernel copies to other devices or signals them.
pub fn communicates(module: &Module, op: &Op) -> bool {
    config::parsed(module, op.raw)["custom_call_config"]["has_communication"] == true
}

/// Of a constant that is sharded, this gives the last device's shard. Under a causal mask, that
/// device has the most to do.
fn constant(
    graph: &Graph,
    positions: &mut Positions,
    value: ValueId,
    depth: usize,
) -> Option<Vec<i64>> {
    let (op, array) = (graph.maker(value), graph.array(value));
    (depth < MAX_DEPTH && (1..=MAX_TABLE).contains(&array.elements())).then_some(())?;
    let count = array.elements() as usize;
    let mut first_input = || constant(graph, positions, op.inputs[0], depth + 1);
    let values = match op.code {
        Code::Constant => positions::table(graph, value)?,
        Code::Reshape | Code::Convert => first_input()?,
        Code::Broadcast
            if op
                .raw
                .dimensions
                .iter()
                .rev()
                .zip(1..)
                .all(|(&at, k)| at == array.sizes.len() as i64 - k) =>
        {
            first_input()?.into_iter().cycle().take(count).collect()
        }
        Code::DynamicSlice => {
            let (whole, sizes) = (first_input()?, &graph.array(op.inputs[0]).sizes);
            let mut indices = vec![0];
            for ((&start, &size), &length) in op.inputs[1..].iter().zip(sizes).zip(&array.sizes) {
                (length <= size).then_some(())?;
                let start = positions.on_last_device(graph, start)?.clamp(0, size - length);
                let taken = |outer: &i64| outer * size + start..outer * size + start + length;
                indices = indices.iter().flat_map(taken).collect();
            }
            indices.iter().map(|&at| whole.get(at as usize).copied()).collect::<Option<_>>()?
        }
        _ => constant(graph, positions, graph.original(value)?, depth + 1)?,
    };
    (values.len() == count).then_some(values)
}
