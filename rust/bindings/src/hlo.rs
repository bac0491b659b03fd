//! Gives Python the summary of a partitioned module, with each struct as a dict.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use xlaops_hlo::{Speeds, summarize};

#[pyfunction]
pub fn summarize_module<'py>(
    py: Python<'py>,
    module: &[u8],
    devices: usize,
    flops_per_second: f64,
    bytes_per_second: f64,
) -> PyResult<Bound<'py, PyAny>> {
    let speeds = Speeds { flops: flops_per_second, bytes: bytes_per_second };
    let summary = py.detach(|| summarize(module, devices, speeds));
    let summary = summary.map_err(|error| PyValueError::new_err(error.to_string()))?;
    Ok(pythonize::pythonize(py, &summary)?)
}
