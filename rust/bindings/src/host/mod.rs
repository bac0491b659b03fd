//! `xlaops.host`: collectives, transposes and resharding on NumPy's arrays.

mod buffers;
mod last_plan;
mod lists;
mod memory_maps;
mod padding;
pub mod ragged;
pub mod reshard;
pub mod transpose;

use std::num::NonZero;
use std::slice;

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyInt;
use smallvec::SmallVec;
use xlaops_copy::{Threads, Tuning};
use xlaops_core::{Argument, Known, Layout, Op, Result, Shuffle, find_op};

use crate::convert::{Converter, dtypes, numbers};
use crate::errors::{raised, raised_in_call, wrong_type};
use buffers::Stacked;

type Array<'py> = Bound<'py, PyUntypedArray>;
type Sizes<T> = SmallVec<[T; 6]>;
type Value<'py> = Option<Bound<'py, PyAny>>;

/// AllToAll among the replicas along the first axis of `stacked`.
///
/// Dimensions are those of one replica. `out` must be C-contiguous and apart from `stacked`.
#[pyfunction]
#[pyo3(signature = (stacked, *, split_dimension, concat_dimension, split_count=None, group_assignment=None, out=None))]
pub fn all_to_all<'py>(
    stacked: &Bound<'py, PyAny>,
    split_dimension: Bound<'py, PyAny>,
    concat_dimension: Bound<'py, PyAny>,
    split_count: Value<'py>,
    group_assignment: Value<'py>,
    out: Value<'py>,
) -> PyResult<Array<'py>> {
    let given = [group_assignment, Some(concat_dimension), Some(split_dimension), split_count];
    shuffle(op_named("AllToAll"), stacked, &given, out)
}

/// AllGather among the replicas along the first axis of `stacked`.
///
/// Dimensions are those of one replica. `out` must be C-contiguous and apart from `stacked`.
#[pyfunction]
#[pyo3(
    signature = (stacked, group_assignment=None, concat_dimension=Dimension(None), *, out=None),
    text_signature = "(stacked, group_assignment=None, concat_dimension=0, *, out=None)"
)]
pub fn all_gather<'py>(
    stacked: &Bound<'py, PyAny>,
    group_assignment: Value<'py>,
    concat_dimension: Dimension<'py>,
    out: Value<'py>,
) -> PyResult<Array<'py>> {
    let first = || PyInt::new(stacked.py(), 0).into_any();
    let given = [group_assignment, Some(concat_dimension.0.unwrap_or_else(first))];
    shuffle(op_named("AllGather"), stacked, &given, out)
}

/// Unlike an `Option`, this tells a dimension that was left out from one given as None.
pub struct Dimension<'py>(Value<'py>);

impl<'py> FromPyObject<'_, 'py> for Dimension<'py> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self(Some(value.to_owned())))
    }
}

#[inline]
fn op_named(name: &str) -> &'static Op {
    find_op(name).expect("every host kernel has a spec")
}

/// Runs an op that has a `movement`. `given` are its arguments after the tensor.
fn shuffle<'py>(
    op: &'static Op,
    stacked: &Bound<'py, PyAny>,
    given: &[Value<'py>],
    out: Value<'py>,
) -> PyResult<Array<'py>> {
    let py = stacked.py();
    let refused = |error| raised(py, op.name, error);
    let stacked = Stacked::read("stacked", stacked).map_err(refused)?;
    let (array, dtype) = (&stacked.array, stacked.array.dtype());
    let layout = Layout { shape: array.shape(), strides: array.strides(), width: dtype.itemsize() };
    let shuffle = last_plan::reused_or(op, dtypes::from_numpy(&dtype), layout, given, || {
        // Converting can run Python code, which could reshape the array under `layout`.
        let (shape, strides) = (Sizes::from(layout.shape), Sizes::from(layout.strides));
        let mut converter = Converter::new(op, None);
        converter.num_replicas = Known(stacked.replicas as i64);
        converter.arguments.push(Argument::Tensor(stacked.one_replica()));
        converter.convert(given).map_err(refused)?;
        let (arguments, layout) =
            (&converter.arguments, Layout { shape: &shape, strides: &strides, ..layout });
        op.plan_shuffle(arguments, layout).map_err(|error| raised_in_call(py, op, arguments, error))
    })?;
    run(&shuffle, array, &dtype, out).map_err(refused)
}

/// Fills `out`, or a new array, from `source`.
#[inline]
fn run<'py>(
    Shuffle { shape, plan }: &Shuffle,
    source: &Array<'py>,
    dtype: &Bound<'py, PyArrayDescr>,
    out: Value<'py>,
) -> Result<Array<'py>> {
    let target = buffers::target(out, shape, dtype)?;
    buffers::fill(slice::from_ref(source), slice::from_ref(&target), |sources, targets| {
        Ok(plan.copy(sources[0], targets[0], Tuning::native(), Threads::Pool).map(drop)?)
    })?;
    Ok(target)
}

/// Limits the threads of one copy, the caller's included. `None` lifts the limit.
#[pyfunction]
pub fn set_max_threads(limit: &Bound<PyAny>) -> PyResult<()> {
    let count = (!limit.is_none()).then(|| {
        let count = numbers::int("limit", limit)?.to_usize().and_then(NonZero::new);
        count.ok_or_else(|| wrong_type("limit", "at least one, or None", limit))
    });
    xlaops_copy::set_max_threads(
        count.transpose().map_err(|error| raised(limit.py(), "set_max_threads", error))?,
    );
    Ok(())
}

/// How many threads a large copy would use now.
#[pyfunction]
pub fn num_threads() -> usize {
    xlaops_copy::num_threads()
}
