//! `xlaops.host.transpose`.

use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use xlaops_core::{Argument, Known, Layout, list};

use super::{Array, Sizes, Value, buffers, last_plan, op_named, run};
use crate::convert::{Converter, dtypes};
use crate::errors::{raised, raised_in_call};

/// `numpy.transpose(x, axes)` as a C-contiguous array. With no `axes`, their order is reversed.
///
/// `out` must be C-contiguous and apart from `x`.
#[pyfunction]
#[pyo3(signature = (x, axes=None, *, out=None))]
pub fn transpose<'py>(
    x: &Bound<'py, PyAny>,
    axes: Value<'py>,
    out: Value<'py>,
) -> PyResult<Array<'py>> {
    let (py, op, given) = (x.py(), op_named("HostTranspose"), &[axes]);
    let refused = |error| raised(py, op.name, error);
    let array = buffers::source("x", x).map_err(refused)?;
    let dtype = array.dtype();
    let layout = Layout { shape: array.shape(), strides: array.strides(), width: dtype.itemsize() };
    let shuffle = last_plan::reused_or(op, dtypes::from_numpy(&dtype), layout, given, || {
        // Converting can run Python code, which could reshape the array under `layout`.
        let (shape, strides) = (Sizes::from(layout.shape), Sizes::from(layout.strides));
        let mut converter = Converter::new(op, None);
        converter.arguments.push(Argument::Tensor(buffers::tensor(&dtype, &shape)));
        if given[0].is_none() {
            let reversed = (0..shape.len() as i64).rev().map(Known);
            converter.arguments.push(Argument::Ints(list(reversed)));
        }
        converter.convert(given).map_err(refused)?;
        let (arguments, layout) =
            (&converter.arguments, Layout { shape: &shape, strides: &strides, ..layout });
        op.plan_transpose(arguments, layout)
            .map_err(|error| raised_in_call(py, op, arguments, error))
    })?;
    run(&shuffle, &array, &dtype, out).map_err(refused)
}
