//! XLA's ops, sorted into the kinds that we tell apart.

use crate::graph::Code;
use crate::{Error, Result, proto};

#[rustfmt::skip]
const ELEMENTWISE: &[&str] = &[
    "multiply", "add", "subtract", "divide", "select", "compare", "maximum", "minimum", "negate",
    "abs", "acos", "acosh", "and", "asin", "asinh", "atan2", "atanh", "bitcast-convert", "cbrt",
    "ceil", "clamp", "complex", "cosh", "cosine", "count-leading-zeros", "erf", "exponential",
    "exponential-minus-one", "floor", "imag", "is-finite", "log", "log-plus-one", "logistic", "map",
    "mulhi", "not", "or", "popcnt", "power", "real", "reduce-precision", "remainder",
    "round-nearest-afz", "round-nearest-even", "rsqrt", "shift-left", "shift-right-arithmetic",
    "shift-right-logical", "sign", "sine", "sinh", "sqrt", "stochastic-convert", "tan", "tanh", "xor",
];

pub fn code(raw: &proto::Instruction) -> Result<Code> {
    Ok(match raw.opcode.as_str() {
        "constant" => Code::Constant,
        "iota" => Code::Fill,
        "partition-id" => Code::PartitionId,
        "convert" => Code::Convert,
        "broadcast" => Code::Broadcast,
        "reshape" | "bitcast" => Code::Reshape,
        "transpose" => Code::Transpose,
        "slice" => Code::Slice,
        "dynamic-slice" => Code::DynamicSlice,
        "pad" | "concatenate" | "reverse" => Code::Rearrange,
        "dynamic-update-slice" => Code::Update,
        "gather" => Code::Gather,
        "scatter" => Code::Scatter,
        "dot" | "scaled-dot" | "convolution" => Code::Product,
        "ragged-dot" => Code::RaggedProduct,
        "reduce" | "reduce-window" | "select-and-scatter" => Code::Reduce,
        "all-gather" => Code::AllGather,
        "all-reduce" => Code::AllReduce,
        "reduce-scatter" => Code::ReduceScatter,
        "all-to-all" | "ragged-all-to-all" => Code::Exchange,
        "collective-permute" | "collective-broadcast" => Code::Exchange,
        "while" => Code::Loop,
        "conditional" => Code::Branch,
        "opt-barrier" => Code::Barrier,
        "custom-call" => custom_call(&raw.target)?,
        name if ELEMENTWISE.contains(&name) => Code::Elementwise,
        name if name.ends_with("-start") || name.contains("collective") || names_devices(raw) => {
            return Err(Error(format!("the op {name} may be a collective, of an unknown kind")));
        }
        _ => Code::Other,
    })
}

fn custom_call(target: &str) -> Result<Code> {
    Ok(match target {
        "tpu_custom_call" => Code::Kernel,
        "MoveToHost" => Code::ToHost,
        "MoveToDevice" => Code::ToDevice,
        "AllocateBuffer" => Code::Fill,
        "LayoutConstraint" => Code::Reshape,
        _ if ["Sharding", "SPMD", "xla.sdy."].iter().any(|each| target.starts_with(each)) => {
            return Err(Error(format!("a call of {target} is left, so it was not partitioned")));
        }
        _ => Code::Other,
    })
}

fn names_devices(raw: &proto::Instruction) -> bool {
    let is_listed = !raw.groups.is_empty() || !raw.pairs.is_empty() || raw.group_list.is_some();
    is_listed || raw.iota_groups.is_some() || raw.mesh_groups.is_some()
}

/// Whether an op of this code can have so many inputs and results.
pub fn has_arity(code: Code, inputs: usize, results: usize) -> bool {
    use Code::*;
    match code {
        Parameter | Constant | Fill | Kernel | Other => true,
        PartitionId => results == 1,
        Convert | Broadcast | Reshape | Transpose | Slice | ToHost | ToDevice => {
            inputs == 1 && results == 1
        }
        Elementwise | DynamicSlice | Rearrange => inputs >= 1 && results == 1,
        Update | Gather | Product | RaggedProduct => inputs >= 2 && results == 1,
        Scatter => results >= 1 && inputs == 2 * results + 1,
        Reduce | Exchange => results >= 1 && inputs >= results,
        AllGather | AllReduce | ReduceScatter => results >= 1 && inputs == results,
        Loop | Barrier => inputs == results,
        Branch => inputs >= 1,
    }
}
