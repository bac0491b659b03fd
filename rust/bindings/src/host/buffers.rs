//! The arrays that a host kernel reads and writes.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyMemoryError;
use pyo3::intern;
use pyo3::prelude::*;
use xlaops_copy::Source;
use xlaops_core::limits::MAX_REPLICAS;
use xlaops_core::{Error, Known, Result, Tensor, Unknown};
use xlaops_interop::arrays::{self, BufferError, with_buffers};

use super::memory_maps;
use crate::convert::{bound_lists, dtypes, is_masked};
use crate::errors::{describe, instead, passing, past_limit, wrong_type};
use crate::spec::known_shape;

/// Below this a copy is over sooner than another thread could take the interpreter.
const DETACH_BYTES: usize = 32 << 10;

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// An array with one tensor for each replica along its first axis.
pub struct Stacked<'py> {
    pub array: Array<'py>,
    pub replicas: usize,
}

impl<'py> Stacked<'py> {
    #[inline]
    pub fn read(name: &str, value: &Bound<'py, PyAny>) -> Result<Self> {
        let array = match value.cast_exact::<PyUntypedArray>() {
            Ok(array) => array.clone(),
            Err(_) => as_array(name, value)?,
        };
        if array.dtype().has_object() {
            return Err(wrong_type(name, "an array of a fixed-width dtype", &array));
        }
        match array.shape().first() {
            None => Err(wrong_type(name, "an array with a leading axis of replicas", value)),
            Some(&replicas) if replicas > MAX_REPLICAS => {
                Err(past_limit(name, MAX_REPLICAS, "replicas"))
            }
            Some(&replicas) => Ok(Self { array, replicas }),
        }
    }

    /// A copy takes any dtype, so one that XLA lacks counts as unknown.
    #[inline]
    pub fn one_replica(&self) -> Tensor {
        let dtype = dtypes::from_numpy(&self.array.dtype()).map_or(Unknown, Known);
        Tensor { dtype, shape: known_shape(&self.array.shape()[1..]) }
    }
}

fn as_array<'py>(name: &str, value: &Bound<'py, PyAny>) -> Result<Array<'py>> {
    let py = value.py();
    let refusal = || wrong_type(name, "an array with no mask, or lists of equal length", value);
    if is_masked(value) {
        return Err(refusal());
    }
    bound_lists(name, value)?;
    let array = py
        .import(intern!(py, "numpy"))
        .and_then(|numpy| numpy.call_method1(intern!(py, "asarray"), (value,)));
    array.map_err(|error| instead(py, error, refusal()))?.cast_into().map_err(|_| refusal())
}

/// `out` if it has this shape and dtype, or a new array if there is no `out`.
#[inline]
pub fn target<'py>(
    out: Option<Bound<'py, PyAny>>,
    shape: &[usize],
    dtype: &Bound<'py, PyArrayDescr>,
) -> Result<Array<'py>> {
    let Some(out) = out else { return allocate(shape, dtype).map_err(passing) };
    let array = out.cast::<PyUntypedArray>().ok().filter(|_| !is_masked(&out));
    match array {
        Some(array) if array.shape() == shape && array.dtype().is_equiv_to(dtype) => {
            Ok(array.clone())
        }
        _ => {
            let got = describe(&out);
            let message = format_args!(
                "out must be a NumPy array of dtype {dtype} and shape {shape:?}, got {got}"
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
pub fn fill<const N: usize>(
    sources: [&Array; N],
    target: &Array,
    copy: impl FnOnce([Source; N], &mut [u8]) -> Result<()> + Send,
) -> Result<()> {
    let refusal = |error: BufferError| Error::invalid("out", format_args!("out {error}"));
    if memory_maps::overlap(&sources, target) {
        return Err(refusal(BufferError::Overlap));
    }
    let run = |sources: [Source; N], bytes: &mut [u8]| {
        if bytes.len() < DETACH_BYTES {
            copy(sources, bytes)
        } else {
            target.py().detach(|| copy(sources, bytes))
        }
    };
    with_buffers(sources, target, run).map_err(refusal)?
}
