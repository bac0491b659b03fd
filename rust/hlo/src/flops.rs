//! The multiplications and additions of a product or a kernel.

use crate::Amount;
use crate::array::Array;
use crate::graph::{Code, Graph, Op};

pub fn of(graph: &Graph, op: &Op) -> Amount {
    match op.code {
        Code::Kernel => op.kernel.flops.unwrap_or(0),
        Code::Product | Code::RaggedProduct => multiplications(graph, op).saturating_mul(2),
        _ => 0,
    }
}

/// A TPU multiplies in bfloat16, several times over for a higher precision.
pub fn passes(graph: &Graph, op: &Op) -> f64 {
    let is_wide = op.inputs.iter().take(2).any(|&input| graph.array(input).dtype == "f32");
    match op.raw.precision.as_ref().and_then(|each| each.operands.iter().max()) {
        Some(1) if is_wide => 3.0,
        Some(2) if is_wide => 6.0,
        _ => 1.0,
    }
}

fn multiplications(graph: &Graph, op: &Op) -> Amount {
    let [left, right, result] = [op.inputs[0], op.inputs[1], op.results[0]].map(|v| graph.array(v));
    if let Some(ragged) = &op.raw.ragged_dot {
        // Each element on the left meets those of one group on the right.
        let dot = ragged.dot.clone().unwrap_or_default();
        let shared = [&dot.right_contracting[..], &dot.right_batch, &ragged.right_groups].concat();
        left.elements().saturating_mul(without(right, &shared))
    } else if let Some(convolution) = &op.raw.convolution {
        // The holes of a dilated input, as in a strided convolution's gradient, are skipped.
        let window = op.raw.window.iter().flat_map(|window| &window.dimensions);
        let all =
            result.elements().saturating_mul(without(right, &[convolution.kernel_output_feature]));
        window.fold(all, |rest, each| rest / Amount::from(each.base_dilation.max(1)))
    } else {
        let contracted = op.raw.dot.as_ref().map_or(&[][..], |dot| &dot.left_contracting);
        result.elements().saturating_mul(left.elements() / without(left, contracted).max(1))
    }
}

/// The product of the other dimensions' sizes.
fn without(array: &Array, dimensions: &[i64]) -> Amount {
    let others = (0..).zip(&array.sizes).filter(|(dimension, _)| !dimensions.contains(dimension));
    others.map(|(_, &size)| Amount::from(size)).product()
}
