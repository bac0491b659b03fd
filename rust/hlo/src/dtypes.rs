//! The element types of a program that a TPU has no hardware for.

use crate::Amount;
use crate::graph::Graph;
use crate::summary::Gap;

const LACKING: [&str; 4] = ["c128", "f64", "s64", "u64"];
/// A few elements are a counter, a key or a constant, which XLA emulates at no real cost.
const FEW: Amount = 128;

/// Returns a gap for each such type, at the op that makes or reads its largest array.
pub fn lacking(graph: &Graph) -> Vec<Gap> {
    let gap = |dtype: &str| {
        let ops = graph.ops.iter().filter(|op| op.place != Default::default());
        let touched = ops.flat_map(|op| op.inputs.iter().chain(&op.results).map(move |&v| (op, v)));
        let arrays = touched.map(|(op, value)| (op, graph.array(value)));
        let on_device = arrays.filter(|(_, array)| array.dtype == dtype && !array.is_on_host);
        let (op, array) = on_device.min_by_key(|(_, array)| -array.elements())?;
        let matters = array.elements() > FEW || dtype == "c128";
        matters.then(|| Gap { kind: "dtype", name: dtype.into(), place: op.place })
    };
    LACKING.into_iter().filter_map(gap).collect()
}
