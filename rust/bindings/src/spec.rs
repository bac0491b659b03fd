//! `xlaops.TensorSpec`.

use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use xlaops_core::limits::MAX_RANK;
use xlaops_core::{Error, Int, Known, List, Result, Tensor, Unknown, list};

use crate::convert::{Sequence, dtypes, numbers};
use crate::errors::{past_limit, raised, wrong_type};

/// A tensor's shape and dtype. `None` is an unknown dimension, or an unknown shape.
#[pyclass(module = "xlaops", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub struct TensorSpec(pub Tensor);

#[pymethods]
impl TensorSpec {
    #[new]
    fn new(shape: &Bound<PyAny>, dtype: &Bound<PyAny>) -> PyResult<Self> {
        let tensor = read_shape(shape)
            .and_then(|shape| Ok(Tensor::new(dtypes::read("dtype", dtype)?, shape)));
        tensor.map(Self).map_err(|error| raised(shape.py(), "TensorSpec", error))
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.0.shape.known().map(|_| numbers::to_tuple(py, &self.0.shape)).transpose()
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.0.dtype.known().map(|&dtype| dtypes::to_numpy(py, dtype)).transpose()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let shape = self.shape(py)?.into_pyobject(py)?;
        Ok(format!("TensorSpec({shape}, {})", self.0.dtype))
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyType>, Bound<'py, PyTuple>)> {
        Ok((py.get_type::<Self>(), (self.shape(py)?, self.0.dtype.to_string()).into_pyobject(py)?))
    }
}

pub fn to_tuple<'py>(
    py: Python<'py>,
    tensors: impl ExactSizeIterator<Item = Tensor>,
) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, tensors.map(TensorSpec))
}

fn read_shape(shape: &Bound<PyAny>) -> Result<List<Int>> {
    if shape.is_none() {
        return Ok(Unknown);
    }
    let sizes = match Sequence::of(shape) {
        Some(sizes) if sizes.len() > MAX_RANK => {
            return Err(past_limit("shape", MAX_RANK, "dimensions"));
        }
        Some(sizes) => sizes.try_map(|_, size| {
            if size.is_none() { Ok(Unknown) } else { numbers::int("each size in shape", &size) }
        })?,
        None if shape.hasattr("__len__").unwrap_or(false) => numbers::ints("shape", shape)?,
        None => return Err(wrong_type("shape", "a tuple of sizes, or None", shape)),
    };
    checked_shape("shape", sizes)
}

pub fn checked_shape(name: &str, sizes: List<Int>) -> Result<List<Int>> {
    if sizes.items().len() > MAX_RANK {
        return Err(past_limit(name, MAX_RANK, "dimensions"));
    }
    if sizes.items().iter().any(|size| matches!(size, Known(..0))) {
        let message =
            format_args!("{name} {sizes} has a negative size; write None for an unknown one");
        return Err(Error::invalid("shape", message));
    }
    Ok(sizes)
}

pub fn known_shape(sizes: &[usize]) -> List<Int> {
    list(sizes.iter().map(|&size| Known(size as i64)))
}
