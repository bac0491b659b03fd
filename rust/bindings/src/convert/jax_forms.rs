//! What JAX takes in place of each XLA message. JAX itself is never imported.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use xlaops_core::limits::MAX_RANK;
use xlaops_core::{Error, Int, Known, List, Message, Result, Schema, Tensor, list};

use super::messages::not_a_message;
use super::{Sequence, numbers};
use crate::errors::{type_name, wrong_type};

type Fields = Vec<List<Int>>;

/// None if `value` is not in JAX's form. Fields are in the order of `specs/messages.yaml`.
pub fn read(
    name: &str,
    value: &Bound<PyAny>,
    schema: &'static Schema,
    indices: Option<&Tensor>,
) -> Result<Option<Message>> {
    let fields = match (schema.name, Sequence::of(value)) {
        ("PrecisionConfig", _) => precision(name, value, schema)?,
        ("OpSharding", _) => sharding(value, schema),
        (_, None) => return Ok(None),
        (kind, Some(parts)) => {
            let fields = match kind {
                "DotDimensionNumbers" => dot(name, parts)?,
                "ConvolutionDimensionNumbers" => convolution(name, value, parts)?,
                _ => indexing(name, value, parts, schema, indices)?,
            };
            Some(fields.ok_or_else(|| not_a_message(name, value, schema))?)
        }
    };
    Ok(fields.map(|fields| Message { schema, fields }))
}

/// `((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`.
fn dot(name: &str, parts: Sequence) -> Result<Option<Fields>> {
    if parts.len() != 2 {
        return Ok(None);
    }
    let mut fields = Vec::with_capacity(4);
    for pair in [parts.get(0)?, parts.get(1)?] {
        let Some(pair) = Sequence::of(&pair).filter(|pair| pair.len() == 2) else {
            return Ok(None);
        };
        for side in 0..2 {
            fields.push(numbers::ints(name, &pair.get(side)?)?);
        }
    }
    Ok(Some(fields))
}

/// `lax.ConvDimensionNumbers`, or three layouts such as `("NHWC", "HWIO", "NHWC")`.
fn convolution(name: &str, value: &Bound<PyAny>, parts: Sequence) -> Result<Option<Fields>> {
    if parts.len() != 3 || is_another_named_tuple(value, "ConvDimensionNumbers") {
        return Ok(None);
    }
    let parts = [parts.get(0)?, parts.get(1)?, parts.get(2)?];
    let layouts = match parts
        .each_ref()
        .map(|part| part.cast_exact::<PyString>().ok()?.to_str().ok())
    {
        [Some(lhs), Some(rhs), Some(output)] => {
            from_letters([lhs, rhs, output]).ok_or_else(|| {
                let rule =
                    "must hold N and C, O and I, then N and C, each with the same other letters";
                Error::invalid("message", format_args!("the layouts of {name} {rule}"))
            })?
        }
        _ => [
            numbers::ints(name, &parts[0])?,
            numbers::ints(name, &parts[1])?,
            numbers::ints(name, &parts[2])?,
        ],
    };
    let mut fields = Vec::with_capacity(9);
    for layout in &layouts {
        let [first, second, spatial @ ..] = layout.items() else { return Ok(None) };
        fields.extend([list([*first]), list([*second]), list(spatial.iter().copied())]);
    }
    Ok(Some(fields))
}

/// The kernel's layout gives the order of the spatial dimensions.
fn from_letters(layouts: [&str; 3]) -> Option<[List<Int>; 3]> {
    if layouts.iter().any(|layout| layout.len() > MAX_RANK || !layout.is_ascii()) {
        return None;
    }
    let spatial = layouts[1].replace(['O', 'I'], "");
    let positions = |layout: &str, leading: &str| {
        let found = leading
            .chars()
            .chain(spatial.chars())
            .map(|letter| Some(Known(layout.find(letter)? as i64)));
        found.collect::<Option<Vec<_>>>().filter(|found| found.len() == layout.len()).map(list)
    };
    Some([positions(layouts[0], "NC")?, positions(layouts[1], "OI")?, positions(layouts[2], "NC")?])
}

/// `lax.GatherDimensionNumbers` or `lax.ScatterDimensionNumbers`.
fn indexing(
    name: &str,
    value: &Bound<PyAny>,
    parts: Sequence,
    schema: &Schema,
    indices: Option<&Tensor>,
) -> Result<Option<Fields>> {
    let (Some(indices), 3..=5) = (indices, parts.len()) else { return Ok(None) };
    if is_another_named_tuple(value, schema.name) {
        return Ok(None);
    }
    let mut fields = Vec::with_capacity(6);
    for index in 0..parts.len() {
        fields.push(numbers::ints(name, &parts.get(index)?)?);
    }
    fields.resize(5, List::empty());
    fields.push(list([indices.rank() - Known(1)]));
    Ok(Some(fields))
}

#[inline]
fn is_another_named_tuple(value: &Bound<PyAny>, wanted: &str) -> bool {
    let is_subclass = !value.is_exact_instance_of::<PyTuple>() && value.is_instance_of::<PyTuple>();
    is_subclass && value.get_type().name().is_ok_and(|name| name != wanted)
}

/// A `lax.Precision`, a pair of them, a `lax.DotAlgorithmPreset`, or the name of one.
fn precision(name: &str, value: &Bound<PyAny>, schema: &Schema) -> Result<Option<Fields>> {
    let label = |value: &Bound<PyAny>| {
        let is_enum = matches!(&*type_name(value), "Precision" | "DotAlgorithmPreset");
        let label =
            if is_enum { value.getattr(intern!(value.py(), "name")).ok()? } else { value.clone() };
        let text = label.cast::<PyString>().ok()?.to_str().ok()?;
        Some(if text.len() <= 64 { text.to_uppercase() } else { String::new() })
    };
    let level = |label: &str| match label {
        "DEFAULT" | "BFLOAT16" | "FASTEST" => Some(Known(0)),
        "HIGH" | "TENSORFLOAT32" | "BFLOAT16_3X" => Some(Known(1)),
        "HIGHEST" | "FLOAT32" => Some(Known(2)),
        _ => None,
    };
    let refusal = |value| wrong_type(name, "a precision, or a dot algorithm that XLA has", value);
    if let Some(pair) = Sequence::of(value) {
        if pair.len() != 2 {
            return Err(refusal(value));
        }
        let levels = pair.try_map(|_, item| {
            label(&item).and_then(|label| level(&label)).ok_or_else(|| refusal(value))
        })?;
        return Ok(Some(vec![levels, list([Known(0)])]));
    }
    let Some(label) = label(value) else { return Ok(None) };
    if let Some(level) = level(&label) {
        return Ok(Some(vec![list([level; 2]), list([Known(0)])]));
    }
    let algorithms = schema.fields.last().map_or(&[][..], |field| field.variants);
    let algorithm =
        algorithms.iter().position(|full| full.strip_prefix("ALG_DOT_") == Some(&label));
    Ok(Some(vec![List::empty(), list([Known(algorithm.ok_or_else(|| refusal(value))? as i64)])]))
}

/// A `PartitionSpec` or a sharding. The lowering hands it to JAX as it is; a check sees its length.
fn sharding(value: &Bound<PyAny>, schema: &'static Schema) -> Option<Fields> {
    let py = value.py();
    let spec = value.getattr(intern!(py, "spec")).unwrap_or_else(|_| value.clone());
    let is_spec = matches!(&*type_name(&spec), "PartitionSpec" | "P");
    if !is_spec && !value.hasattr(intern!(py, "is_fully_replicated")).ok()? {
        return None;
    }
    let mut fields = Message::empty(schema).fields;
    *fields.last_mut()? = list([Known(if is_spec { spec.len().ok()? as i64 } else { 0 })]);
    Some(fields)
}
