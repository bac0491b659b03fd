//! The one mapping from core's errors to Python's.

use std::fmt::Display;

use pyo3::exceptions::{PyException, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};
use xlaops_core::{Argument, Error, Op, shorten};

const MAX_CALL_CHARS: usize = 400;

pyo3::create_exception!(
    xlaops,
    InvalidArgumentError,
    PyValueError,
    "A call that breaks a rule. `op` names the op, and `constraint` is the rule's id."
);

/// An `InvalidArgumentError`, for Python code to raise.
#[pyfunction]
pub fn refusal(py: Python, op: &str, constraint: &str, message: &str) -> Py<PyAny> {
    invalid_argument(py, op, constraint, &shorten(message, 900)).into_value(py).into_any()
}

fn invalid_argument(py: Python, op: &str, constraint: &str, message: &str) -> PyErr {
    let error = InvalidArgumentError::new_err(format!("{op}: {message}"));
    let value = error.value(py);
    let labelled = value.setattr("op", op).and_then(|()| value.setattr("constraint", constraint));
    labelled.err().unwrap_or(error)
}

#[cold]
pub fn raised(py: Python, op: &str, error: Error) -> PyErr {
    match error {
        Error::InvalidArgument { constraint, message } => {
            invalid_argument(py, op, constraint, &message)
        }
        Error::Function(error) => match error.downcast::<PyErr>() {
            Ok(error) => *error,
            Err(other) => PyRuntimeError::new_err(other.to_string()),
        },
        Error::Memory(_) => PyMemoryError::new_err(format!("{op}: {error}")),
        Error::Copy(error) => PyRuntimeError::new_err(format!("{op}: {error}")),
    }
}

/// As `raised`, with the call added to the message.
#[cold]
pub fn raised_in_call(py: Python, op: &Op, arguments: &[Argument], mut error: Error) -> PyErr {
    if let Error::InvalidArgument { message, .. } = &mut error {
        let pairs = op.parameters.iter().zip(arguments).filter(|(_, value)| !value.is_absent());
        let shown: Vec<_> = pairs.map(|(each, value)| format!("{}={value}", each.name)).collect();
        *message += &format!("\n  in {}({})", op.name, shorten(&shown.join(", "), MAX_CALL_CHARS));
    }
    raised(py, op.name, error)
}

/// Carries a Python exception through core untouched.
pub fn passing(error: PyErr) -> Error {
    Error::Function(Box::new(error))
}

/// `refusal` in place of what a conversion raised, unless that was an interrupt or the like.
#[cold]
pub fn instead(py: Python, error: PyErr, refusal: Error) -> Error {
    let ordinary =
        error.is_instance_of::<PyException>(py) && !error.is_instance_of::<PyMemoryError>(py);
    if ordinary { refusal } else { passing(error) }
}

#[cold]
pub fn wrong_type(name: impl Display, wanted: &str, value: &Bound<PyAny>) -> Error {
    Error::invalid("type", format_args!("{name} must be {wanted}, got {}", describe(value)))
}

#[cold]
pub fn past_limit(name: impl Display, limit: usize, unit: &str) -> Error {
    Error::invalid("limit", format_args!("{name} is past the limit of {limit} {unit}"))
}

/// A few words on any value. Only scalars are printed, since a container may be huge.
pub fn describe(value: &Bound<PyAny>) -> String {
    let is_short_text = value.is_instance_of::<PyString>() && value.len().is_ok_and(|n| n < 10_000);
    let is_number = value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyBool>();
    if (value.is_none() || is_short_text || is_number)
        && let Ok(shown) = value.repr()
    {
        return shorten(&shown.to_string_lossy(), 60);
    }
    let name = type_name(value);
    match (value.getattr("dtype"), value.getattr("shape")) {
        _ if name.ends_with("Tracer") => {
            "a traced value, which is not known at compile time".into()
        }
        (Ok(dtype), Ok(shape)) => {
            shorten(&format!("{name} of dtype {dtype} and shape {shape}"), 120)
        }
        _ => format!("a value of type {}", shorten(&name, 60)),
    }
}

pub fn type_name(value: &Bound<PyAny>) -> String {
    value.get_type().name().map_or_else(|_| "?".into(), |name| name.to_string_lossy().into_owned())
}
