//! Checking one call: `infer` for users, and `prepare` for the ops that go on to run.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use smallvec::smallvec;
use xlaops_core::einsum::Equation;
use xlaops_core::{Argument, Error, Known, Op, Result, Tensors, Text, Unknown, find_op, shorten};

use crate::convert::{Converter, Given, Operand, dtypes, messages, numbers};
use crate::errors::{describe, raised, raised_in_call};
use crate::spec::{self, TensorSpec};

static TRACER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// Says how `infer` traces a function attribute: `tracer(op, name, function, specs)`.
#[pyfunction]
pub fn set_tracer(py: Python, tracer: Py<PyAny>) {
    TRACER.get_or_init(py, || tracer);
}

/// Checks a call of the op with this name and gives a `TensorSpec` for each of its results.
///
/// The keywords are those of `xlaops.raw_ops`, with a `TensorSpec` or an array for each tensor.
/// An integer whose value is not known is `None` in a list, or a `TensorSpec` for the whole argument.
/// `num_replicas` says how many replicas would run a collective.
#[pyfunction]
// With exactly this signature, PyO3 hands the keywords over without copying them.
#[pyo3(signature = (*positional, **keywords), text_signature = "(op, /, *, num_replicas=None, **arguments)")]
pub fn infer<'py>(
    positional: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyTuple>> {
    let py = positional.py();
    let op = op_named(positional).map_err(|error| raised(py, "infer", error))?;
    let tracer = TRACER.get(py).map(|tracer| tracer.bind(py));
    let mut converter = Converter::new(op, tracer);
    converter.takes_unknowns = true;
    let converted =
        by_position(op, keywords, &mut converter).and_then(|given| converter.convert(&given));
    converted.map_err(|error| raised(py, op.name, error))?;
    spec::to_tuple(py, check(py, &converter)?.into_iter())
}

fn op_named(positional: &Bound<PyTuple>) -> Result<&'static Op> {
    let (1, Ok(name)) = (positional.len(), positional.get_item(0)) else {
        return Err(Error::invalid(
            "arguments",
            "give the op's name, and its arguments by keyword",
        ));
    };
    let found = name.cast::<PyString>().ok().and_then(|name| find_op(name.to_str().ok()?));
    found.filter(|op| op.public).ok_or_else(|| {
        let message = format!("there is no op {}; `xlaops ops` lists them", describe(&name));
        Error::invalid("unknown_op", message)
    })
}

fn by_position<'py>(
    op: &Op,
    keywords: Option<&Bound<'py, PyDict>>,
    converter: &mut Converter,
) -> Result<Given<'py>> {
    let mut given: Given = smallvec![None; op.parameters.len()];
    for (key, value) in keywords.into_iter().flatten() {
        let name = key.cast::<PyString>().ok().and_then(|key| key.to_str().ok()).unwrap_or("?");
        match op.parameters.iter().position(|parameter| parameter.name == name) {
            Some(position) => given[position] = Some(value),
            None if name == "num_replicas" => {
                converter.num_replicas = numbers::replica_count(&value)?
            }
            None => {
                let names: Vec<_> = op.parameters.iter().map(|parameter| parameter.name).collect();
                let message =
                    format_args!("there is no argument {:?}, only {names:?}", shorten(name, 60));
                return Err(Error::invalid("arguments", message));
            }
        }
    }
    Ok(given)
}

pub fn check(py: Python, converter: &Converter) -> PyResult<Tensors> {
    let (op, arguments) = (converter.op, &converter.arguments);
    op.infer(arguments, converter.num_replicas)
        .map_err(|error| raised_in_call(py, op, arguments, error))
}

/// A checked call. It holds no data, so equal ones can share a compiled program.
#[pyclass(module = "xlaops._native", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub struct Call {
    #[pyo3(get)]
    op: &'static str,
    arguments: Vec<Argument>,
    results: Tensors,
}

/// Checks a call that is about to run. Gives the `Call`, its tensors in one flat list, and whether
/// each of those is a JAX array of the dtype that was checked.
#[pyfunction]
pub fn prepare<'py>(
    op: &str,
    values: &Bound<'py, PyTuple>,
    narrow: bool,
    num_replicas: Option<i64>,
    tracer: Option<&Bound<'py, PyAny>>,
) -> PyResult<(Call, Bound<'py, PyList>, bool)> {
    let py = values.py();
    let op =
        find_op(op).ok_or_else(|| raised(py, op, Error::invalid("unknown_op", "no such op")))?;
    let mut converter = Converter::new(op, tracer);
    converter.will_run = true;
    converter.narrow = narrow;
    converter.num_replicas = num_replicas.map_or(Unknown, Known);
    let given: Given = values.iter().map(Some).collect();
    converter.convert(&given).map_err(|error| raised(py, op.name, error))?;
    let results = check(py, &converter)?;
    let ready = converter.operands.iter().all(|operand| operand.is_ready);
    let operands = PyList::new(py, converter.operands.iter().map(|Operand { value, .. }| value))?;
    Ok((Call { op: op.name, arguments: converter.arguments.into_vec(), results }, operands, ready))
}

#[pymethods]
impl Call {
    /// Each argument by name, as plain Python. A tensor is a `TensorSpec`, and a list of them a list.
    #[getter]
    fn arguments<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let parameters = find_op(self.op).map_or(&[][..], |op| op.parameters);
        let arguments = PyDict::new(py);
        for (parameter, argument) in parameters.iter().zip(&self.arguments) {
            arguments.set_item(parameter.name, to_python(py, argument)?)?;
        }
        Ok(arguments)
    }

    #[getter]
    fn results<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        spec::to_tuple(py, self.results.iter().cloned())
    }
}

fn to_python<'py>(py: Python<'py>, argument: &Argument) -> PyResult<Bound<'py, PyAny>> {
    match argument {
        _ if argument.is_absent() => Ok(py.None().into_bound(py)),
        Argument::Tensor(tensor) => TensorSpec(tensor.clone()).into_bound_py_any(py),
        Argument::Tensors(tensors) => {
            Ok(PyList::new(py, tensors.items().iter().cloned().map(TensorSpec))?.into_any())
        }
        Argument::Int(value) => value.known().into_bound_py_any(py),
        Argument::Ints(values) => Ok(numbers::to_tuple(py, values)?.into_any()),
        Argument::IntArray(array) => {
            let rows: PyResult<Vec<_>> =
                array.rows().items().iter().map(|row| numbers::to_tuple(py, row)).collect();
            Ok(PyTuple::new(py, rows?)?.into_any())
        }
        Argument::Bool(value) => value.known().into_bound_py_any(py),
        Argument::Float(bits) => bits.known().copied().map(f64::from_bits).into_bound_py_any(py),
        Argument::Text(text) => text.known().map(|text| &*text.0).into_bound_py_any(py),
        Argument::DType(Known(dtype)) => dtypes::to_numpy(py, *dtype),
        Argument::Message(message) => messages::to_namespace(py, message),
        // A lowering has the traced function, and reads these dtypes off its results.
        Argument::DType(_) | Argument::DTypes(_) | Argument::Function(_) => {
            Ok(py.None().into_bound(py))
        }
    }
}

/// One label for each dimension of an einsum's two operands and of its result.
#[pyfunction]
pub fn einsum_labels(py: Python, equation: String, ranks: [usize; 2]) -> PyResult<[Vec<usize>; 3]> {
    let text = Text(equation.into());
    Equation::parse(&text)
        .and_then(|parsed| parsed.labels(ranks))
        .map_err(|error| raised(py, "XlaEinsum", error))
}
