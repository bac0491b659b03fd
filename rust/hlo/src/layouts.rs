//! The arrays whose layout the compiler cannot choose, so that it may have to pad them more.

use crate::array::TUPLE;
use crate::graph::{Code, ENTRY, Graph, ValueId};
use crate::proto::{Module, Shape};

pub fn mark(module: &Module, graph: &mut Graph) {
    let mut fixed: Vec<(ValueId, Vec<i64>)> = Vec::new();
    for op in &graph.ops {
        // The compiler copies an argument of a kernel or a constraint, if it must.
        let values = op.inputs.iter().chain(&op.results).copied();
        let values = values.filter(|&value| graph.maker(value).code != Code::Parameter);
        if op.code == Code::Kernel {
            let row_major = |value| (0..graph.array(value).sizes.len() as i64).rev().collect();
            fixed.extend(values.map(|value| (value, row_major(value))));
        } else if op.raw.target == "LayoutConstraint"
            && let Some(layout) = op.raw.shape.as_ref().and_then(|shape| shape.layout.as_ref())
        {
            fixed.extend(values.map(|value| (value, layout.minor_to_major.clone())));
        }
    }
    if let Some(signature) = &module.signature {
        let entry = &graph.regions[ENTRY];
        let arguments = entry.parameters.iter().zip(&signature.arguments);
        let results = entry.roots.iter().zip(signature.result.iter().flat_map(elements));
        for (&value, shape) in arguments.chain(results) {
            // Every array has a layout, and the partitioner's process gives the fixed ones a tile.
            let layout = shape.layout.iter().filter(|layout| !layout.tiles.is_empty());
            fixed.extend(layout.map(|layout| (value, layout.minor_to_major.clone())));
        }
    }
    for (value, order) in fixed {
        let array = &mut graph.values[value].array;
        let dimension = |at: usize| usize::try_from(*order.get(at)?).ok();
        let is_sound = |&(a, b): &(usize, usize)| a != b && a.max(b) < array.sizes.len();
        array.tiled_dimensions = dimension(1).zip(dimension(0)).filter(is_sound);
    }
}

fn elements(shape: &Shape) -> &[Shape] {
    if shape.element_type == TUPLE { &shape.elements } else { std::slice::from_ref(shape) }
}
