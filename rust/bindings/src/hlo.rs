//! Gives Python the summary of a partitioned module, with each struct as a dict.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use xlaops_hlo::summarize;

#[pyfunction]
pub fn summarize_module<'py>(
    py: Python<'py>,
    module: &[u8],
    devices: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let summary = py.detach(|| summarize(module, devices));
    let summary = summary.map_err(|error| PyValueError::new_err(error.to_string()))?;
    Ok(pythonize::pythonize(py, &summary)?)
}
