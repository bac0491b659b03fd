//! From a call's Python values to core's arguments.

pub mod dtypes;
mod functions;
mod jax_forms;
pub mod messages;
pub mod numbers;
mod tensors;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString, PyTuple};
use smallvec::SmallVec;
use xlaops_core::limits::{MAX_OPERANDS, MAX_TEXT_BYTES};
use xlaops_core::{
    Argument, DType, Error, Int, IntArray, Items, Kind, Known, List, Op, Parameter, Result, Text,
    Unknown,
};

use crate::errors::{passing, past_limit, wrong_type};
pub use tensors::{Operand, bound_lists, is_masked};

/// One value for each parameter, where the caller gave one.
pub type Given<'py> = SmallVec<[Option<Bound<'py, PyAny>>; 12]>;

pub struct Converter<'a, 'py> {
    pub op: &'static Op,
    pub num_replicas: Int,
    /// Whether 64-bit dtypes become 32-bit ones, as they do in JAX without `jax_enable_x64`.
    pub narrow: bool,
    /// Whether tensors must have data.
    pub will_run: bool,
    /// Whether compile-time integers may be unknown, as they may in `infer`.
    pub takes_unknowns: bool,
    tracer: Option<&'a Bound<'py, PyAny>>,
    pub arguments: SmallVec<[Argument; 5]>,
    pub operands: SmallVec<[Operand<'py>; 4]>,
}

impl<'a, 'py> Converter<'a, 'py> {
    pub fn new(op: &'static Op, tracer: Option<&'a Bound<'py, PyAny>>) -> Self {
        let (arguments, operands) = (SmallVec::with_capacity(op.parameters.len()), SmallVec::new());
        Self {
            op,
            num_replicas: Unknown,
            narrow: false,
            will_run: false,
            takes_unknowns: false,
            tracer,
            arguments,
            operands,
        }
    }

    /// Converts the values of the parameters that have no argument yet.
    pub fn convert(&mut self, given: &[Option<Bound<'py, PyAny>>]) -> Result<()> {
        for (parameter, value) in self.op.parameters[self.arguments.len()..].iter().zip(given) {
            let argument = match value {
                Some(value) if !value.is_none() || parameter.default.is_none() => {
                    self.argument(parameter, value)?
                }
                _ => match parameter.fallback(&self.arguments, self.num_replicas) {
                    Some(Argument::DType(Known(dtype))) => {
                        Argument::DType(Known(self.narrowed(dtype)))
                    }
                    Some(argument) => argument,
                    None => {
                        let message = format_args!("the argument {} is missing", parameter.name);
                        return Err(Error::invalid("arguments", message));
                    }
                },
            };
            self.arguments.push(argument);
        }
        self.settle_weak_dtypes();
        Ok(())
    }

    fn argument(
        &mut self,
        parameter: &'static Parameter,
        value: &Bound<'py, PyAny>,
    ) -> Result<Argument> {
        let name = parameter.name;
        Ok(match parameter.kind {
            Kind::Tensor { .. } => Argument::Tensor(self.tensor(name, 0, value)?),
            Kind::Tensors { .. } => {
                let tensors = operand_list(name, value)?;
                Argument::Tensors(Box::new(
                    tensors.try_map(|item, tensor| self.tensor(name, item, &tensor))?,
                ))
            }
            Kind::Int { names } => {
                Argument::Int(numbers::named_int(name, value, names).or_else(|error| {
                    self.partly_known(parameter, value, Known(0), error).map(|_| Unknown)
                })?)
            }
            Kind::Ints => Argument::Ints(numbers::ints(name, value).or_else(|error| {
                self.partly_known(parameter, value, Known(1), error).map(|array| array.values)
            })?),
            Kind::IntArray => Argument::IntArray(
                numbers::int_array(name, value)
                    .or_else(|error| self.partly_known(parameter, value, Unknown, error))?,
            ),
            Kind::Bool => Argument::Bool(Known(numbers::boolean(name, value)?)),
            Kind::Float => Argument::Float(Known(numbers::float(name, value)?.to_bits())),
            Kind::Text => Argument::Text(Known(text(name, value)?)),
            Kind::DType => Argument::DType(Known(self.narrowed(dtypes::read(name, value)?))),
            Kind::DTypes => Argument::DTypes(
                operand_list(name, value)?
                    .try_map(|_, dtype| Ok(Known(self.narrowed(dtypes::read(name, &dtype)?))))?,
            ),
            Kind::Function => {
                Argument::Function(functions::read(self.op, name, value, self.tracer)?)
            }
            Kind::Message { schema, indices } => {
                let indices = indices.and_then(|position| self.arguments.get(position)?.tensor());
                Argument::Message(messages::read(name, value, schema, indices)?)
            }
        })
    }

    /// Reads integers of this rank that have unknown values, or else gives back `error`.
    #[cold]
    fn partly_known(
        &self,
        parameter: &Parameter,
        value: &Bound<PyAny>,
        rank: Int,
        error: Error,
    ) -> Result<IntArray> {
        let may_be_unknown = self.takes_unknowns && !parameter.is_attr;
        let array = may_be_unknown.then(|| numbers::partly_known(value)).flatten();
        array
            .filter(|array| rank == Unknown || [rank, Unknown].contains(&array.rank()))
            .ok_or(error)
    }

    fn narrowed(&self, dtype: DType) -> DType {
        if self.narrow { dtypes::narrowed(dtype) } else { dtype }
    }
}

fn operand_list<'a, 'py>(name: &str, value: &'a Bound<'py, PyAny>) -> Result<Sequence<'a, 'py>> {
    match Sequence::of(value) {
        Some(items) if items.len() > MAX_OPERANDS => Err(past_limit(name, MAX_OPERANDS, "entries")),
        Some(items) => Ok(items),
        None => Err(wrong_type(name, "a list or a tuple", value)),
    }
}

fn text(name: &str, value: &Bound<PyAny>) -> Result<Text> {
    let too_long = || past_limit(name, MAX_TEXT_BYTES, "bytes");
    let text = match (value.cast::<PyString>(), value.cast::<PyBytes>()) {
        (Err(_), Err(_)) => return Err(wrong_type(name, "a string", value)),
        _ if value.len().is_ok_and(|length| length > MAX_TEXT_BYTES) => return Err(too_long()),
        (Ok(text), _) => text.to_str().ok(),
        // TensorFlow keeps its strings as bytes.
        (_, Ok(bytes)) => str::from_utf8(bytes.as_bytes()).ok(),
    };
    match text {
        Some(text) if text.len() > MAX_TEXT_BYTES => Err(too_long()),
        Some(text) => Ok(Text(text.to_owned().into())),
        None => Err(wrong_type(name, "valid Unicode", value)),
    }
}

/// A list or a tuple. Other iterables may be endless, or come in no fixed order.
#[derive(Clone, Copy)]
pub enum Sequence<'a, 'py> {
    List(&'a Bound<'py, PyList>),
    Tuple(&'a Bound<'py, PyTuple>),
}

impl<'a, 'py> Sequence<'a, 'py> {
    #[inline]
    pub fn of(value: &'a Bound<'py, PyAny>) -> Option<Self> {
        // The exact tests are inlined; the others are calls into Python.
        (value.cast_exact().map(Self::List).ok())
            .or_else(|| value.cast_exact().map(Self::Tuple).ok())
            .or_else(|| value.cast().map(Self::Tuple).ok())
            .or_else(|| value.cast().map(Self::List).ok())
    }

    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::List(items) => items.len(),
            Self::Tuple(items) => items.len(),
        }
    }

    #[inline]
    pub fn get(self, index: usize) -> Result<Bound<'py, PyAny>> {
        match self {
            Self::List(items) => items.get_item(index),
            Self::Tuple(items) => items.get_item(index),
        }
        .map_err(passing)
    }

    #[inline]
    pub fn try_map<T>(
        self,
        mut each: impl FnMut(usize, Bound<'py, PyAny>) -> Result<T>,
    ) -> Result<List<T>> {
        let mut items = SmallVec::new();
        for index in 0..self.len() {
            items.push(each(index, self.get(index)?)?);
        }
        Ok(Known(Items(items)))
    }
}
