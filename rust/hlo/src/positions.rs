//! The integers that follow from a device's position alone, such as where its own slice starts.

use std::collections::HashMap;
use std::rc::Rc;

use crate::graph::{Code, Graph, Op, ValueId};

const MAX_DEPTH: usize = 32;

/// A scalar's value on each device.
type Scalars = Rc<[i64]>;

#[derive(Default)]
pub struct Positions {
    known: HashMap<ValueId, Option<Scalars>>,
}

impl Positions {
    /// Returns the dimensions along which a dynamic slice takes each device's own shard, with where
    /// it starts on each device.
    pub fn cuts(&mut self, graph: &Graph, slice: &Op) -> Vec<(usize, Scalars)> {
        if slice.code != Code::DynamicSlice {
            return Vec::new();
        }
        let (whole, piece) = (graph.array(slice.inputs[0]), graph.array(slice.results[0]));
        let dimensions = whole.sizes.iter().zip(&piece.sizes).zip(&slice.inputs[1..]).enumerate();
        dimensions
            .filter(|(_, ((whole, piece), _))| piece < whole)
            .filter_map(|(dimension, (_, &start))| Some((dimension, self.of(graph, start, 0)?)))
            .filter(|(_, starts)| starts.iter().any(|&start| start != starts[0]))
            .collect()
    }

    pub fn on_each_device(&mut self, graph: &Graph, scalar: ValueId) -> Option<Scalars> {
        self.of(graph, scalar, 0)
    }

    pub fn on_last_device(&mut self, graph: &Graph, scalar: ValueId) -> Option<i64> {
        self.of(graph, scalar, 0)?.last().copied()
    }

    fn of(&mut self, graph: &Graph, value: ValueId, depth: usize) -> Option<Scalars> {
        if depth > MAX_DEPTH || graph.array(value).elements() != 1 {
            return None;
        }
        if !self.known.contains_key(&value) {
            let found = self.evaluate(graph, value, depth + 1);
            self.known.insert(value, found);
        }
        self.known[&value].clone()
    }

    fn evaluate(&mut self, graph: &Graph, value: ValueId, depth: usize) -> Option<Scalars> {
        let (op, devices) = (graph.maker(value), 0..graph.devices);
        match op.code {
            Code::PartitionId => Some(devices.map(|device| device as i64).collect()),
            Code::Constant => Some(vec![*table(graph, value)?.first()?; graph.devices].into()),
            Code::Reshape | Code::Convert | Code::Broadcast => self.of(graph, op.inputs[0], depth),
            Code::DynamicSlice if op.inputs.len() == 2 => {
                let (table, at) =
                    (table(graph, op.inputs[0])?, self.of(graph, op.inputs[1], depth)?);
                at.iter().map(|&index| table.get(index as usize).copied()).collect()
            }
            Code::Elementwise if op.inputs.len() <= 3 => {
                let inputs = op.inputs.iter().map(|&input| self.of(graph, input, depth));
                let inputs: Vec<_> = inputs.collect::<Option<_>>()?;
                let input = |k: usize, device: usize| inputs.get(k).map_or(0, |each| each[device]);
                devices.map(|at| apply(op, input(0, at), input(1, at), input(2, at))).collect()
            }
            _ => self.of(graph, graph.original(value)?, depth),
        }
    }
}

/// Returns the elements of an integer constant.
pub fn table(graph: &Graph, value: ValueId) -> Option<Vec<i64>> {
    let op = graph.maker(value);
    if op.raw.opcode == "iota" {
        return Some((0..graph.devices as i64).collect());
    }
    let literal = op.raw.literal.as_deref()?;
    let signed = literal.s32s.iter().map(|&n| n.into()).chain(literal.s64s.iter().copied());
    let signed = signed.chain(literal.s8s.iter().map(|&n| (n as i8).into()));
    let signed =
        signed.chain(literal.s16s.as_chunks().0.iter().map(|&n| i16::from_le_bytes(n).into()));
    let unsigned = literal.u32s.iter().map(|&n| n.into());
    Some(signed.chain(unsigned).chain(literal.u64s.iter().map(|&n| n as i64)).collect())
}

fn apply(op: &Op, a: i64, b: i64, c: i64) -> Option<i64> {
    match (op.raw.opcode.as_str(), op.raw.comparison.as_str()) {
        ("add", _) => a.checked_add(b),
        ("subtract", _) => a.checked_sub(b),
        ("multiply", _) => a.checked_mul(b),
        ("divide", _) => a.checked_div(b),
        ("remainder", _) => a.checked_rem(b),
        ("and", _) => Some(a & b),
        ("sign", _) => Some(a.signum()),
        ("minimum", _) => Some(a.min(b)),
        ("maximum", _) => Some(a.max(b)),
        ("clamp", _) => Some(b.max(a).min(c)),
        ("select", _) => Some(if a != 0 { b } else { c }),
        ("compare", "LT") => Some((a < b).into()),
        ("compare", "EQ") => Some((a == b).into()),
        ("compare", "NE") => Some((a != b).into()),
        _ => None,
    }
}
