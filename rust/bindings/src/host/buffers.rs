//! The arrays that a host kernel reads and writes.

use std::fmt::Display;

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use xlaops_copy::Source;
use xlaops_core::limits::MAX_REPLICAS;
use xlaops_core::{Error, Known, Result, Tensor, Unknown};
use xlaops_interop::arrays::{self, BufferError, with_buffers};

use super::{Array, lists, memory_maps, padding};
use crate::convert::{dtypes, is_masked};
use crate::errors::{describe, passing, past_limit, wrong_type};
use crate::spec::known_shape;

/// Below this a copy is over sooner than another thread could take the interpreter.
const DETACH_BYTES: usize = 32 << 10;

/// An array with one tensor for each replica along its first axis.
pub struct Stacked<'py> {
    pub array: Array<'py>,
    pub replicas: usize,
}

impl<'py> Stacked<'py> {
    #[inline]
    pub fn read(name: &str, value: &Bound<'py, PyAny>) -> Result<Self> {
        let array = source(name, value)?;
        match array.shape().first() {
            None => Err(wrong_type(name, "an array with a leading axis of replicas", value)),
            Some(&replicas) if replicas > MAX_REPLICAS => {
                Err(past_limit(name, MAX_REPLICAS, "replicas"))
            }
            Some(&replicas) => Ok(Self { array, replicas }),
        }
    }

    #[inline]
    pub fn one_replica(&self) -> Tensor {
        tensor(&self.array.dtype(), &self.array.shape()[1..])
    }
}

/// A copy takes any dtype, so one that XLA lacks counts as unknown.
#[inline]
pub fn tensor(dtype: &Bound<PyArrayDescr>, shape: &[usize]) -> Tensor {
    Tensor { dtype: dtypes::from_numpy(dtype).map_or(Unknown, Known), shape: known_shape(shape) }
}

/// An argument as an array of plain bytes.
#[inline]
pub fn source<'py>(name: &str, value: &Bound<'py, PyAny>) -> Result<Array<'py>> {
    let array = match value.cast_exact::<PyUntypedArray>() {
        Ok(array) => array.clone(),
        Err(_) => lists::as_array(name, value)?,
    };
    if array.dtype().has_object() {
        return Err(wrong_type(name, "an array of a fixed-width dtype", &array));
    }
    Ok(array)
}

/// `out` if it has this shape and dtype, or a new array if there is no `out`.
#[inline]
pub fn target<'py>(
    out: Option<Bound<'py, PyAny>>,
    shape: &[usize],
    dtype: &Bound<'py, PyArrayDescr>,
) -> Result<Array<'py>> {
    match out {
        Some(out) => given("out", &out, shape, dtype),
        None => allocate(shape, dtype).map_err(passing),
    }
}

/// An array that the caller gave to be filled, if it has this shape and dtype.
#[inline]
pub fn given<'py>(
    name: impl Display,
    out: &Bound<'py, PyAny>,
    shape: &[usize],
    dtype: &Bound<'py, PyArrayDescr>,
) -> Result<Array<'py>> {
    match out.cast::<PyUntypedArray>().ok().filter(|_| !is_masked(out)) {
        Some(array) if array.shape() == shape && array.dtype().is_equiv_to(dtype) => {
            padding::check_writable(array, dtype).map(|()| array.clone())
        }
        _ => {
            let got = describe(out);
            let message = format_args!(
                "{name} must be a NumPy array of dtype {dtype} and shape {shape:?}, got {got}"
            );
            Err(Error::invalid("out", message))
        }
    }
}

#[inline]
fn allocate<'py>(shape: &[usize], dtype: &Bound<'py, PyArrayDescr>) -> PyResult<Array<'py>> {
    let bytes = shape
        .iter()
        .try_fold(dtype.itemsize().max(1), |bytes, &size| bytes.checked_mul(size.max(1)));
    if bytes.is_none_or(|bytes| bytes > isize::MAX as usize) {
        return Err(PyMemoryError::new_err(format!(
            "a result of shape {shape:?} is too large to allocate"
        )));
    }
    arrays::allocate(shape, dtype)
}

/// Runs `copy` on the arrays' memory, detached from the interpreter. On an error, nothing is written.
#[inline]
pub fn fill(
    sources: &[Array],
    targets: &[Array],
    copy: impl FnOnce(&[Source], &mut [&mut [u8]]) -> Result<()> + Send,
) -> Result<()> {
    let refusal = |error: BufferError| Error::invalid("out", format_args!("out {error}"));
    memory_maps::check_apart(sources, targets).map_err(refusal)?;
    let run = |sources: &[Source], memory: &mut [&mut [u8]]| {
        if memory.iter().map(|bytes| bytes.len()).sum::<usize>() < DETACH_BYTES {
            copy(sources, memory)
        } else {
            targets[0].py().detach(|| copy(sources, memory))
        }
    };
    with_buffers(sources, targets, run).map_err(refusal)?
}
