//! The sizes of a dot, a ragged dot or a convolution, seen as a batch of matrix products.

use serde::Serialize;

use crate::Amount;
use crate::array::Array;
use crate::graph::{Code, Graph, Op};

/// `batch` products of a `rows` by `depth` matrix with a `depth` by `columns` one.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Product {
    /// Its real multiplications and additions.
    pub flops: Amount,
    pub batch: Amount,
    pub rows: Amount,
    pub depth: Amount,
    pub columns: Amount,
    /// The element types of its operands.
    pub dtypes: (&'static str, &'static str),
    /// A TPU multiplies in bfloat16, several times over for a higher precision or complex numbers.
    pub passes: u8,
    /// XLA turns a product with a side of 1 into a multiplication and a sum.
    pub is_on_vector_unit: bool,
}

/// Returns None unless the op is a product.
pub fn of(graph: &Graph, op: &Op) -> Option<Product> {
    matches!(op.code, Code::Product | Code::RaggedProduct).then_some(())?;
    let [left, right, result] = [op.inputs[0], op.inputs[1], op.results[0]].map(|v| graph.array(v));
    let (multiplications, batch, depth, columns) = if let Some(ragged) = &op.raw.ragged_dot {
        // Each element on the left meets those of one group on the right.
        let dot = ragged.dot.clone().unwrap_or_default();
        let shared = [&dot.right_contracting[..], &dot.right_batch, &ragged.right_groups].concat();
        let (depth, columns) = (along(left, &dot.left_contracting), without(right, &shared));
        let batch = along(left, &dot.left_batch).saturating_mul(groups_reached(graph, op).0);
        (left.elements().saturating_mul(columns), batch, depth, columns)
    } else if let Some(convolution) = &op.raw.convolution {
        // The holes of a dilated input, as in a strided convolution's gradient, are skipped.
        let features = [convolution.kernel_output_feature];
        let window = op.raw.window.iter().flat_map(|window| &window.dimensions);
        let depth = without(right, &features);
        let with_holes = result.elements().saturating_mul(depth);
        let dilations = window.map(|dimension| Amount::from(dimension.base_dilation.max(1)));
        (dilations.fold(with_holes, |rest, n| rest / n), 1, depth, along(right, &features))
    } else {
        let dot = op.raw.dot.as_deref().cloned().unwrap_or_default();
        let depth = along(left, &dot.left_contracting);
        let columns = without(right, &[dot.right_contracting, dot.right_batch].concat());
        (result.elements().saturating_mul(depth), along(left, &dot.left_batch), depth, columns)
    };
    let rows = multiplications / batch.max(1) / depth.max(1) / columns.max(1);
    let parts: u8 = if left.dtype.starts_with('c') { 4 } else { 1 };
    Some(Product {
        flops: multiplications.saturating_mul(2 * Amount::from(parts)),
        batch,
        rows,
        is_on_vector_unit: op.code == Code::Product && rows.min(depth).min(columns) <= 1,
        depth,
        columns,
        dtypes: (left.dtype, right.dtype),
        passes: parts * if left.bits.max(right.bits) >= 32 { precision_passes(op) } else { 1 },
    })
}

/// Returns how many of a ragged dot's groups its rows can reach, and how many groups it has.
pub fn groups_reached(graph: &Graph, op: &Op) -> (Amount, Amount) {
    let Some(ragged) = &op.raw.ragged_dot else { return (1, 1) };
    let contracted = ragged.dot.as_ref().map_or(&[][..], |dot| &dot.left_contracting);
    let groups = along(graph.array(op.inputs[1]), &ragged.right_groups).max(1);
    (without(graph.array(op.inputs[0]), contracted).min(groups), groups)
}

/// The numbers are those of `PrecisionConfig` in XLA's `xla_data.proto`.
fn precision_passes(op: &Op) -> u8 {
    const HIGH: i32 = 1;
    const HIGHEST: i32 = 2;
    match op.raw.precision.as_ref().map_or(&[][..], |precision| &precision.operands) {
        // `preparing.py` restates an algorithm of nine passes as this pair.
        [HIGH, HIGHEST] | [HIGHEST, HIGH] => 9,
        operands if operands.contains(&HIGHEST) => 6,
        operands if operands.contains(&HIGH) => 3,
        _ => 1,
    }
}

/// The product of the sizes of these dimensions.
fn along(array: &Array, dimensions: &[i64]) -> Amount {
    array.elements() / without(array, dimensions).max(1)
}

/// The product of the other dimensions' sizes.
fn without(array: &Array, dimensions: &[i64]) -> Amount {
    let others = (0..).zip(&array.sizes).filter(|(dimension, _)| !dimensions.contains(dimension));
    others.map(|(_, &size)| Amount::from(size)).product()
}
