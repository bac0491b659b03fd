//! The ragged all-to-all on the host, and the check of its offsets that debug mode shares.

use numpy::{
    PyArray1, PyArrayDescrMethods, PyArrayMethods, PyReadonlyArray1, PyUntypedArrayMethods,
};
use pyo3::intern;
use pyo3::prelude::*;
use xlaops_copy::{Threads, Tuning, copy_spans};
use xlaops_core::ragged::Offsets;
use xlaops_core::{Argument, Error, Int, Known, List, Result};

use super::buffers::{self, Stacked};
use super::{Array, Value, op_named};
use crate::call::check;
use crate::convert::Converter;
use crate::errors::{passing, raised, wrong_type};

const OP: &str = "RaggedAllToAll";

/// RaggedAllToAll among the replicas along the first axis of each array.
///
/// Every offset is checked before a byte moves. `out` may be `output` itself.
#[pyfunction]
#[pyo3(signature = (operand, output, input_offsets, send_sizes, output_offsets, recv_sizes, group_assignment=None, *, out=None))]
#[expect(clippy::too_many_arguments, reason = "they are the op's")]
pub fn ragged_all_to_all<'py>(
    operand: &Bound<'py, PyAny>,
    output: &Bound<'py, PyAny>,
    input_offsets: &Bound<'py, PyAny>,
    send_sizes: &Bound<'py, PyAny>,
    output_offsets: &Bound<'py, PyAny>,
    recv_sizes: &Bound<'py, PyAny>,
    group_assignment: Value<'py>,
    out: Value<'py>,
) -> PyResult<Array<'py>> {
    let py = operand.py();
    let mut converter = Converter::new(op_named(OP), None);
    let values = [operand, output, input_offsets, send_sizes, output_offsets, recv_sizes];
    let arrays = read_arrays(&mut converter, values, group_assignment)
        .map_err(|error| raised(py, OP, error))?;
    check(py, &converter)?;
    let in_place = out.as_ref().is_some_and(|out| out.is(output));
    exchange(&arrays, &groups(&converter), out, in_place).map_err(|error| raised(py, OP, error))
}

fn read_arrays<'py>(
    converter: &mut Converter<'_, 'py>,
    values: [&Bound<'py, PyAny>; 6],
    groups: Value<'py>,
) -> Result<Vec<Array<'py>>> {
    let mut arrays: Vec<Array> = Vec::new();
    for (parameter, value) in converter.op.parameters.iter().zip(values) {
        let (name, stacked) = (parameter.name, Stacked::read(parameter.name, value)?);
        let first = arrays.first().unwrap_or(&stacked.array);
        if stacked.replicas != first.shape()[0] {
            let message = format_args!(
                "{name} has {} replicas, but operand has {}",
                stacked.replicas,
                first.shape()[0]
            );
            return Err(Error::invalid("replica_axis", message));
        }
        // The spec's checks see no dtype where XLA lacks it.
        let dtype = stacked.array.dtype();
        if name == "output" && !dtype.is_equiv_to(&first.dtype()) {
            let message = format_args!(
                "operand and output must have the same dtype, got {} and {dtype}",
                first.dtype()
            );
            return Err(Error::invalid("dtype", message));
        }
        if arrays.len() >= 2 && stacked.one_replica().dtype.known().is_none() {
            return Err(wrong_type(name, "integers", &stacked.array));
        }
        converter.num_replicas = Known(stacked.replicas as i64);
        converter.arguments.push(Argument::Tensor(stacked.one_replica()));
        arrays.push(stacked.array);
    }
    converter.convert(&[groups, None])?;
    Ok(arrays)
}

fn groups(converter: &Converter) -> Vec<Vec<usize>> {
    let rows = converter.arguments.iter().find_map(Argument::int_array).map(|array| array.rows());
    let ids = |row: &List<Int>| row.items().iter().filter_map(|id| id.to_usize()).collect();
    rows.map_or_else(Vec::new, |rows| rows.items().iter().map(ids).collect())
}

fn contiguous<'py>(array: &Array<'py>) -> PyResult<Array<'py>> {
    let py = array.py();
    let numpy = py.import(intern!(py, "numpy"))?;
    Ok(numpy.call_method1(intern!(py, "require"), (array, py.None(), ("C", "A")))?.cast_into()?)
}

/// Copies, so that no other thread can change an offset once it has been checked. NumPy makes them,
/// since it raises where Rust would abort for lack of memory.
fn index_vectors<'py>(arrays: &[Array<'py>]) -> PyResult<Vec<PyReadonlyArray1<'py, i64>>> {
    let read = |array: &Array<'py>| {
        let numpy = array.py().import("numpy")?;
        let copy =
            numpy.call_method1("asarray", (array,))?.call_method1("astype", ("int64", "C"))?;
        Ok(copy.call_method0("ravel")?.cast_into::<PyArray1<i64>>()?.try_readonly()?)
    };
    arrays.iter().map(read).collect()
}

fn offsets<'a>(
    vectors: &'a [PyReadonlyArray1<i64>],
    operand_rows: usize,
    output_rows: usize,
) -> Offsets<'a> {
    let [input_offsets, send_sizes, output_offsets, recv_sizes] =
        std::array::from_fn(|index| vectors[index].as_slice().expect("a new array is contiguous"));
    Offsets { input_offsets, send_sizes, output_offsets, recv_sizes, operand_rows, output_rows }
}

fn exchange<'py>(
    arrays: &[Array<'py>],
    groups: &[Vec<usize>],
    out: Value<'py>,
    in_place: bool,
) -> Result<Array<'py>> {
    let (shape, dtype) = (arrays[1].shape().to_vec(), arrays[1].dtype());
    let vectors = index_vectors(&arrays[2..]).map_err(passing)?;
    let offsets = offsets(&vectors, arrays[0].shape()[1], shape[1]);
    let transfers = offsets.transfers(groups)?;
    let target = buffers::target(out, &shape, &dtype)?;
    let row_bytes = shape[2..].iter().product::<usize>() * dtype.itemsize();
    let sources = arrays[..if in_place { 1 } else { 2 }].iter().map(contiguous);
    let sources: Vec<Array> = sources.collect::<PyResult<_>>().map_err(passing)?;
    buffers::fill(&sources, std::slice::from_ref(&target), |sources, targets| {
        let background = sources.get(1).map(|output| output.bytes);
        let spans = offsets.spans(&transfers, row_bytes, sources[0].bytes, background)?;
        Ok(copy_spans(&spans, targets[0], Tuning::native(), Threads::Pool)?)
    })?;
    Ok(target)
}

/// Raises if the four stacked index vectors break a rule.
#[pyfunction]
pub fn check_offsets(
    py: Python,
    vectors: [Array; 4],
    groups: Vec<Vec<usize>>,
    operand_rows: usize,
    output_rows: usize,
) -> PyResult<()> {
    let vectors = index_vectors(&vectors)?;
    let checked = offsets(&vectors, operand_rows, output_rows).transfers(&groups);
    checked.map(drop).map_err(|error| raised(py, OP, error))
}
