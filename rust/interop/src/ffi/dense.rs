//! All-to-all and all-gather. Their specs check a call and plan its copy.

#![forbid(unsafe_code)]

use xlaops_copy::{Source, Threads, Tuning};
use xlaops_core::{Argument, IntArray, Known, Layout, Result, Tensor, Unknown, find_op, list};

use super::frame::{Call, misfit};

pub fn all_to_all(call: Call, threads: Threads) -> Result<()> {
    shuffle("AllToAll", &["concat_dimension", "split_dimension", "group_size"], call, threads)
}

pub fn all_gather(call: Call, threads: Threads) -> Result<()> {
    shuffle("AllGather", &["concat_dimension"], call, threads)
}

/// `integers` name the attributes that are the op's arguments after its tensor and its groups.
fn shuffle(op: &str, integers: &[&str], call: Call, threads: Threads) -> Result<()> {
    let Call { operands, result, attributes } = &call;
    let [input] = &operands[..] else { return Err(misfit("there must be one operand")) };
    let (members, size) = call.groups()?;
    let shape = list(input.shape[1..].iter().map(|&size| Known(size as i64)));
    let mut arguments = vec![
        Argument::Tensor(Tensor { dtype: Unknown, shape }),
        Argument::IntArray(IntArray {
            shape: list([members.len() / size, size].map(|size| Known(size as i64))),
            values: list(members.iter().map(|&id| Known(id as i64))),
        }),
    ];
    for name in integers {
        arguments.push(Argument::Int(Known(attributes.one(name)?)));
    }
    let stride = |d: usize| (input.width * input.shape[d + 1..].iter().product::<usize>()) as isize;
    let strides: Vec<isize> = (0..input.shape.len()).map(stride).collect();
    let layout = Layout { shape: &input.shape, strides: &strides, width: input.width };
    let op = find_op(op).expect("every handler has a spec");
    let shuffle = op.plan_shuffle(&arguments, layout)?;
    if result.dtype != input.dtype || result.shape[..] != shuffle.shape[..] {
        let (wanted, got) = (&shuffle.shape, &result.shape);
        let rule = "the result must have the operand's dtype and the shape";
        return Err(misfit(format!("{rule} {wanted:?}, got {got:?}")));
    }
    let source = Source { bytes: input.bytes, origin: 0 };
    Ok(shuffle.plan.copy(source, call.result.bytes, Tuning::native(), threads).map(drop)?)
}
