//! A Python function as a function attribute.

use std::sync::Arc;

use pyo3::prelude::*;
use xlaops_core::{Function, List, Op, Result, Tensor, Unknown, list};

use crate::errors::{passing, wrong_type};
use crate::spec::{self, TensorSpec};

/// `tracer(op, name, function, specs)` gives the specs of the results, or None if it cannot tell.
pub fn read(
    op: &'static Op,
    name: &'static str,
    value: &Bound<PyAny>,
    tracer: Option<&Bound<PyAny>>,
) -> Result<Function> {
    let Some(tracer) = tracer.filter(|_| value.is_callable()) else {
        return Err(wrong_type(name, "a function", value));
    };
    let (function, tracer) = (value.clone().unbind(), tracer.clone().unbind());
    let trace = move |py: Python, tensors: &[Tensor]| -> PyResult<List<Tensor>> {
        let specs = spec::to_tuple(py, tensors.iter().cloned())?;
        let results: Option<Vec<Py<TensorSpec>>> =
            tracer.call1(py, (op.name, name, &function, specs))?.extract(py)?;
        Ok(results.map_or(Unknown, |specs| list(specs.iter().map(|spec| spec.get().0.clone()))))
    };
    Ok(Function(Arc::new(move |tensors| Python::attach(|py| trace(py, tensors)).map_err(passing))))
}
