//! Between NumPy's dtypes and core's.

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};
use xlaops_core::{DType, Error, Result, shorten};

use crate::errors::{describe, instead};

/// NumPy numbers the dtypes of other packages, such as ml_dtypes, from here.
const FIRST_USER_DTYPE: i32 = 256;
const MAX_NAME_CHARS: usize = 64;

/// None for a dtype that XLA lacks.
#[inline]
pub fn from_numpy(dtype: &Bound<PyArrayDescr>) -> Option<DType> {
    if dtype.num() >= FIRST_USER_DTYPE {
        return DType::named(dtype.typeobj().name().ok()?.to_str().ok()?);
    }
    Some(match (dtype.kind(), dtype.itemsize()) {
        (b'b', 1) => DType::Bool,
        (b'i', 1) => DType::Int8,
        (b'i', 2) => DType::Int16,
        (b'i', 4) => DType::Int32,
        (b'i', 8) => DType::Int64,
        (b'u', 1) => DType::Uint8,
        (b'u', 2) => DType::Uint16,
        (b'u', 4) => DType::Uint32,
        (b'u', 8) => DType::Uint64,
        (b'f', 2) => DType::Float16,
        (b'f', 4) => DType::Float32,
        (b'f', 8) => DType::Float64,
        (b'c', 8) => DType::Complex64,
        (b'c', 16) => DType::Complex128,
        _ => return None,
    })
}

/// A dtype, its name, or a scalar type such as `jnp.float32`.
pub fn read(name: &str, value: &Bound<PyAny>) -> Result<DType> {
    let refusal = |shown: String| {
        Error::invalid("dtype", format_args!("{name} must be a dtype that XLA has, got {shown}"))
    };
    if let Ok(dtype) = value.cast::<PyArrayDescr>() {
        return from_numpy(dtype)
            .ok_or_else(|| refusal(shorten(&dtype.to_string(), MAX_NAME_CHARS)));
    }
    let text = value.cast::<PyString>().ok().and_then(|text| text.to_str().ok());
    if let Some(dtype) = text.and_then(DType::named) {
        return Ok(dtype);
    }
    // NumPy would also read None, and lists and dicts of any size.
    if text.is_none_or(|text| text.len() > MAX_NAME_CHARS) && !value.is_instance_of::<PyType>() {
        return Err(refusal(describe(value)));
    }
    let dtype = PyArrayDescr::new(value.py(), value)
        .map_err(|error| instead(value.py(), error, refusal(describe(value))))?;
    read(name, &dtype)
}

pub fn to_numpy(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyAny>> {
    static DTYPES: [PyOnceLock<Py<PyAny>>; DType::ALL.len()] =
        [const { PyOnceLock::new() }; DType::ALL.len()];
    let found = DTYPES[dtype as usize].get_or_try_init(py, || {
        let found = PyArrayDescr::new(py, dtype.name())
            .or_else(|_| PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr(dtype.name())?));
        found.map(|found| found.into_any().unbind())
    })?;
    Ok(found.bind(py).clone())
}

pub fn narrowed(dtype: DType) -> DType {
    match dtype {
        DType::Int64 => DType::Int32,
        DType::Uint64 => DType::Uint32,
        DType::Float64 => DType::Float32,
        DType::Complex128 => DType::Complex64,
        other => other,
    }
}
