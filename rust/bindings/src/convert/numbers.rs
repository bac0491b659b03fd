//! Compile-time numbers: one, a list, or a rectangle of them.

use std::fmt::Display;

use pyo3::exceptions::PyOverflowError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyInt, PyRange, PyString, PyTuple};
use smallvec::SmallVec;
use xlaops_core::limits::{MAX_INTEGERS, MAX_RANK, MAX_REPLICAS};
use xlaops_core::{Error, Family, Int, IntArray, Items, Known, List, Result, Unknown, list};

use super::Sequence;
use crate::errors::{describe, instead, passing, past_limit, wrong_type};
use crate::spec::TensorSpec;

#[inline]
pub fn int(name: impl Display, value: &Bound<PyAny>) -> Result<Int> {
    if value.is_exact_instance_of::<PyBool>() {
        return Err(wrong_type(name, "an integer", value));
    }
    value.extract().map(Known).map_err(|error| not_an_int(&name, value, error))
}

#[cold]
fn not_an_int(name: &dyn Display, value: &Bound<PyAny>, error: PyErr) -> Error {
    if error.is_instance_of::<PyOverflowError>(value.py()) {
        return Error::invalid(
            "overflow",
            format_args!("{name} must fit in 64 bits, got {}", describe(value)),
        );
    }
    instead(value.py(), error, wrong_type(name, "an integer", value))
}

/// An integer, or one of `names` as a string or as a member of an enum. Case and underscores do not
/// matter. A member is read by its name, since libraries number the same things differently.
#[inline]
pub fn named_int(name: &str, value: &Bound<PyAny>, names: &[(&str, i64)]) -> Result<Int> {
    if names.is_empty() {
        return int(name, value);
    }
    let label = value.getattr(intern!(value.py(), "_name_")).unwrap_or_else(|_| value.clone());
    let Ok(label) = label.cast::<PyString>() else { return int(name, value) };
    fn letters(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|&letter| letter != '_').map(|letter| letter.to_ascii_uppercase())
    }
    let label = label.to_str().unwrap_or_default();
    match names.iter().find(|(known, _)| letters(known).eq(letters(label))) {
        Some(&(_, number)) => Ok(Known(number)),
        None => {
            let known: Vec<_> = names.iter().map(|(known, _)| *known).collect();
            Err(wrong_type(name, &format!("an integer or one of {}", known.join(", ")), value))
        }
    }
}

pub fn replica_count(value: &Bound<PyAny>) -> Result<Int> {
    match if value.is_none() { Unknown } else { int("num_replicas", value)? } {
        Known(..1) => Err(wrong_type("num_replicas", "at least one", value)),
        Known(count) if count > MAX_REPLICAS as i64 => {
            Err(past_limit("num_replicas", MAX_REPLICAS, "replicas"))
        }
        count => Ok(count),
    }
}

pub fn boolean(name: &str, value: &Bound<PyAny>) -> Result<bool> {
    value.extract().map_err(|_| wrong_type(name, "True or False", value))
}

pub fn float(name: &str, value: &Bound<PyAny>) -> Result<f64> {
    let refusal = || wrong_type(name, "a finite real number", value);
    // NumPy would drop an imaginary part, or a dimension, with no more than a warning.
    let is_complex = value.is_instance_of::<PyComplex>()
        || value.getattr("dtype").is_ok_and(|dtype| dtype.to_string().starts_with("complex"));
    if is_complex || value.is_exact_instance_of::<PyBool>() || value.len().is_ok() {
        return Err(refusal());
    }
    let number: f64 = value.extract().map_err(|error| instead(value.py(), error, refusal()))?;
    if number.is_finite() { Ok(number) } else { Err(refusal()) }
}

#[inline]
pub fn ints(name: impl Display, value: &Bound<PyAny>) -> Result<List<Int>> {
    match Sequence::of(value) {
        Some(items) if items.len() > MAX_INTEGERS => {
            Err(past_limit(name, MAX_INTEGERS, "integers"))
        }
        Some(items) => items.try_map(|index, item| int(format_args!("{name}[{index}]"), &item)),
        None => match read_array(&name, value)? {
            Some(array) if array.rank() == Known(1) => Ok(array.values),
            _ => Err(wrong_type(name, "a list of integers", value)),
        },
    }
}

pub fn int_array(name: &str, value: &Bound<PyAny>) -> Result<IntArray> {
    nested(Nested { name, ..Nested::default() }, value)
}

/// Lists that hold `None` for each unknown value, or the `TensorSpec` of an array of integers.
pub fn partly_known(value: &Bound<PyAny>) -> Option<IntArray> {
    let Ok(spec) = value.cast_exact::<TensorSpec>() else {
        Sequence::of(value)?;
        return nested(Nested { takes_none: true, ..Nested::default() }, value).ok();
    };
    let tensor = &spec.get().0;
    let sizes: Option<Vec<_>> =
        tensor.shape.known().and_then(|sizes| sizes.iter().map(|size| size.to_usize()).collect());
    let values = match sizes {
        Some(sizes) if !within_limit(&sizes) => return None,
        Some(sizes) => list(vec![Unknown; sizes.iter().product()]),
        None => Unknown,
    };
    let is_integer = tensor.dtype.known()?.family() == Family::Integer;
    is_integer.then(|| IntArray { shape: tensor.shape.clone(), values })
}

fn nested(mut reader: Nested, value: &Bound<PyAny>) -> Result<IntArray> {
    reader.read(value, 0)?;
    let Nested { shape, values, .. } = reader;
    let mut shape: SmallVec<_> = shape.into_iter().map(|size| Known(size as i64)).collect();
    if shape[..] == [Known(0)] && Sequence::of(value).is_some() {
        // `[]` has no rows, so it cannot say how long they are.
        shape.push(Unknown);
    }
    Ok(IntArray { shape: Known(Items(shape)), values: Known(Items(values)) })
}

/// A NumPy or JAX array, or a range. None for anything else.
fn read_array(name: &dyn Display, value: &Bound<PyAny>) -> Result<Option<IntArray>> {
    let py = value.py();
    let too_many = || past_limit(name, MAX_INTEGERS, "integers");
    let shape: Vec<usize> = if value.is_instance_of::<PyRange>() {
        vec![value.len().map_err(|_| too_many())?]
    } else {
        match value.getattr(intern!(py, "shape")).and_then(|shape| shape.extract()) {
            Ok(shape) => shape,
            Err(_) => return Ok(None),
        }
    };
    if !within_limit(&shape) {
        return Err(too_many());
    }
    let flat = (py.import(intern!(py, "numpy")))
        .and_then(|numpy| numpy.call_method1(intern!(py, "asarray"), (value,)))
        .and_then(|array| {
            array.call_method0(intern!(py, "ravel"))?.call_method0(intern!(py, "tolist"))
        });
    let refusal = || wrong_type(name, "integers", value);
    let flat = flat.map_err(|error| instead(py, error, refusal()))?;
    let items = Sequence::of(&flat)
        .filter(|items| items.len() == shape.iter().product::<usize>())
        .ok_or_else(refusal)?;
    let values = items.try_map(|_, item| {
        if item.is_instance_of::<PyInt>() { int(name, &item) } else { Err(refusal()) }
    })?;
    Ok(Some(IntArray { shape: list(shape.iter().map(|&size| Known(size as i64))), values }))
}

/// An empty dimension counts as one, since each of the others still costs a list.
fn within_limit(shape: &[usize]) -> bool {
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    shape.len() <= MAX_RANK && count.is_some_and(|count| count <= MAX_INTEGERS)
}

/// Reads lists of lists. The first row at each depth says how long the others must be.
#[derive(Default)]
struct Nested<'a> {
    name: &'a str,
    /// Whether `None` stands for an unknown value.
    takes_none: bool,
    shape: SmallVec<[usize; 4]>,
    rank: Option<usize>,
    values: SmallVec<[Int; 5]>,
}

impl Nested<'_> {
    fn read(&mut self, value: &Bound<PyAny>, depth: usize) -> Result<()> {
        let name = self.name;
        if !value.is_exact_instance_of::<PyInt>() {
            if let Some(items) = Sequence::of(value) {
                self.expect_row(items.len(), depth)?;
                return (0..items.len())
                    .try_for_each(|index| self.read(&items.get(index)?, depth + 1));
            }
            if let Some(array) = read_array(&name, value)? {
                let sizes = array.shape.items();
                for (offset, size) in sizes.iter().enumerate() {
                    self.expect_row(size.to_usize().unwrap_or(0), depth + offset)?;
                }
                self.values.extend_from_slice(array.values.items());
                return self.expect_rank(depth + sizes.len());
            }
        }
        self.values.push(if self.takes_none && value.is_none() {
            Unknown
        } else {
            int(format_args!("each entry of {name}"), value)?
        });
        self.expect_rank(depth)
    }

    fn expect_row(&mut self, length: usize, depth: usize) -> Result<()> {
        match self.shape.get(depth) {
            Some(&expected) if expected == length => Ok(()),
            Some(expected) => Err(self.ragged(format_args!("{expected} and {length}"))),
            None if self.rank.is_some() => Err(self.ragged("an integer beside a list")),
            None => {
                self.shape.push(length);
                within_limit(&self.shape)
                    .then_some(())
                    .ok_or_else(|| past_limit(self.name, MAX_INTEGERS, "integers"))
            }
        }
    }

    fn expect_rank(&mut self, depth: usize) -> Result<()> {
        self.rank = Some(self.shape.len());
        if depth == self.shape.len() {
            Ok(())
        } else {
            Err(self.ragged("an integer beside a list"))
        }
    }

    fn ragged(&self, found: impl Display) -> Error {
        Error::invalid("type", format_args!("{} has rows of unequal length: {found}", self.name))
    }
}

pub fn to_tuple<'py>(py: Python<'py>, values: &List<Int>) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, values.items().iter().map(Int::known))
}

/// The sizes of an array. Those of JAX's that are symbols count as unknown.
pub fn array_shape(name: &str, shape: &Bound<PyAny>) -> Result<Option<List<Int>>> {
    let Some(sizes) = Sequence::of(shape) else { return Ok(None) };
    if sizes.len() > MAX_RANK {
        return Err(past_limit(name, MAX_RANK, "dimensions"));
    }
    let size = |_, size: Bound<PyAny>| match size.hasattr(intern!(size.py(), "scope")) {
        Ok(true) => Ok(Unknown),
        Ok(false) => int(format_args!("each size of {name}"), &size),
        Err(error) => Err(passing(error)),
    };
    let plain = |index, item: Bound<PyAny>| {
        if item.is_exact_instance_of::<PyInt>() { int(name, &item) } else { size(index, item) }
    };
    sizes.try_map(plain).map(Some)
}
