//! An XLA message from bytes, a protobuf object or a dict.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyDict, PyString, PyTuple};
use xlaops_core::limits::{MAX_INTEGERS, MAX_MESSAGE_BYTES};
use xlaops_core::{Error, Field, Int, Known, List, Message, Result, Schema, Tensor, list};

use super::{Sequence, jax_forms, numbers};
use crate::errors::{describe, instead, past_limit, type_name, wrong_type};

/// `indices` is the tensor whose last dimension holds the index vectors in JAX's form.
pub fn read(
    name: &str,
    value: &Bound<PyAny>,
    schema: &'static Schema,
    indices: Option<&Tensor>,
) -> Result<Message> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        return Message::decode(schema, bytes.as_bytes(), name);
    }
    // TensorFlow's default for a serialized message.
    if value.cast::<PyString>().is_ok_and(|text| text.is_empty().unwrap_or(false)) {
        return Ok(Message::empty(schema));
    }
    if let Some(message) = jax_forms::read(name, value, schema, indices)? {
        return Ok(message);
    }
    if let Ok(fields) = value.cast::<PyDict>() {
        return from_dict(name, fields, schema)?.validated(name);
    }
    match value.cast::<PyByteArray>() {
        Ok(bytes) if bytes.len() > MAX_MESSAGE_BYTES => {
            Err(past_limit(name, MAX_MESSAGE_BYTES, "bytes"))
        }
        Ok(bytes) => Message::decode(schema, &bytes.to_vec(), name),
        Err(_) => from_protobuf(name, value, schema),
    }
}

#[cold]
pub fn not_a_message(name: &str, value: &Bound<PyAny>, schema: &Schema) -> Error {
    let wanted = format!("a {} as bytes, a protobuf object, a dict or JAX's own form", schema.name);
    wrong_type(name, &wanted, value)
}

fn from_protobuf(name: &str, value: &Bound<PyAny>, schema: &'static Schema) -> Result<Message> {
    let py = value.py();
    let refusal = || not_a_message(name, value, schema);
    // Another message would decode too, with its fields under the wrong names.
    let kind = value
        .getattr(intern!(py, "DESCRIPTOR"))
        .and_then(|found| found.getattr(intern!(py, "name")));
    let kind = kind.map_or_else(|_| type_name(value), |kind| kind.to_string());
    if kind != schema.name {
        return Err(refusal());
    }
    let bytes = value
        .call_method0(intern!(py, "SerializeToString"))
        .map_err(|error| instead(py, error, refusal()))?;
    Message::decode(schema, bytes.cast::<PyBytes>().map_err(|_| refusal())?.as_bytes(), name)
}

fn from_dict(name: &str, fields: &Bound<PyDict>, schema: &'static Schema) -> Result<Message> {
    let mut message = Message::empty(schema);
    let unknown = |key: String| {
        let names: Vec<_> = schema.fields.iter().map(|field| field.name).collect();
        Error::invalid(
            "message",
            format_args!("{name} has {key}, but a {} has only {names:?}", schema.name),
        )
    };
    if fields.len() > schema.fields.len() {
        return Err(unknown(format!("{} fields", fields.len())));
    }
    // A copy, since converting a value can run Python code that changes the dict.
    for (key, value) in fields.iter().collect::<Vec<_>>() {
        let text = key.cast::<PyString>().ok().and_then(|key| key.to_str().ok());
        let position = schema.fields.iter().position(|field| Some(field.name) == text);
        let position = position.ok_or_else(|| unknown(format!("the field {}", describe(&key))))?;
        let field = &schema.fields[position];
        message.fields[position] = field_values(&format!("{name}.{}", field.name), field, &value)?;
    }
    Ok(message)
}

fn field_values(name: &str, field: &Field, value: &Bound<PyAny>) -> Result<List<Int>> {
    let one = |value: &Bound<PyAny>| match (value.cast::<PyString>(), value.cast::<PyBool>()) {
        (Ok(text), _) if !field.variants.is_empty() => {
            let position = field.variants.iter().position(|&variant| text == variant);
            let wanted = format!("one of {:?}", field.variants);
            position
                .map(|position| Known(position as i64))
                .ok_or_else(|| wrong_type(name, &wanted, value))
        }
        // Protobuf's bools are integers here.
        (_, Ok(flag)) if !field.repeated => Ok(Known(flag.is_true().into())),
        _ => numbers::int(name, value),
    };
    match Sequence::of(value) {
        _ if !field.repeated => Ok(list([one(value)?])),
        Some(items) if items.len() <= MAX_INTEGERS => items.try_map(|_, item| one(&item)),
        _ => numbers::ints(name, value),
    }
}

/// The fields as attributes. An enum's values are their names.
pub fn to_namespace<'py>(py: Python<'py>, message: &Message) -> PyResult<Bound<'py, PyAny>> {
    let fields = PyDict::new(py);
    for (field, values) in message.schema.fields.iter().zip(&message.fields) {
        let names = values.items().iter().map(|value| field.variants.get(value.to_usize()?));
        let values = match field.variants {
            [] => numbers::to_tuple(py, values)?,
            _ => PyTuple::new(py, names)?,
        };
        fields.set_item(
            field.name,
            if field.repeated { values.into_any() } else { values.get_item(0)? },
        )?;
    }
    py.import("types")?.getattr("SimpleNamespace")?.call((), Some(&fields))
}
