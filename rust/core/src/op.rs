//! An op as data: its parameters, and the generated functions that check a call.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::dtype::DType;
use crate::error::Result;
use crate::message::{Message, Schema};
use crate::movement::Movement;
use crate::values::Maybe::{self, Known, Unknown};
use crate::values::{Int, IntArray, List, Tensor, Tensors, Text, Truth, list, text};

/// A generated function of an op's arguments and the number of replicas.
type Evaluate<T> = fn(&[Argument], Int) -> Result<T>;

pub struct Op {
    pub name: &'static str,
    pub parameters: &'static [Parameter],
    /// Whether users can call it by name. The others check the arguments of composite functions.
    pub public: bool,
    pub(crate) check: Evaluate<Tensors>,
    pub(crate) movement: Option<Evaluate<Movement>>,
}

impl Op {
    /// Checks a call, with one argument for each parameter, and gives the types of its results.
    #[inline]
    pub fn infer(&self, arguments: &[Argument], num_replicas: Int) -> Result<Tensors> {
        (self.check)(arguments, num_replicas)
    }
}

pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<Fallback>,
    /// An attribute is part of the program's text, so unlike an input it is never unknown.
    pub is_attr: bool,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// Tensors with the same `variable` have the same dtype. `like` is an earlier tensor whose
    /// dtype may differ, but Python's numbers in either of the two take the dtype of the other.
    Tensor {
        variable: Option<&'static str>,
        like: Option<usize>,
    },
    /// `like` is an earlier list whose dtypes these have, one for one.
    Tensors {
        like: Option<usize>,
    },
    /// A caller may give one of the `names` in place of its value.
    Int {
        names: &'static [(&'static str, i64)],
    },
    Ints,
    IntArray,
    Bool,
    Float,
    Text,
    DType,
    DTypes,
    Function,
    /// `indices` is the earlier tensor whose last dimension holds the index vectors, unless the
    /// message says otherwise.
    Message {
        schema: &'static Schema,
        indices: Option<usize>,
    },
}

/// What a parameter means when the caller leaves it out.
#[derive(Clone, Copy)]
pub enum Fallback {
    Int(i64),
    Bool(bool),
    Float(f64),
    Text(&'static str),
    DType(DType),
    /// Unknown to the checks, and `None` to the lowering.
    Absent,
    /// An empty list or message.
    Empty,
    /// Dtypes that the op works out for itself.
    Inferred,
    /// All replicas, in order, as one group.
    OneGroup,
    /// The length of a row of the earlier integer array.
    GroupSize,
}

impl Parameter {
    /// The argument that stands in for a missing one, if this parameter has a default.
    pub fn fallback(&self, earlier: &[Argument], num_replicas: Int) -> Option<Argument> {
        Some(match (self.default?, self.kind) {
            (Fallback::Int(value), _) => Argument::Int(Known(value)),
            (Fallback::Bool(value), _) => Argument::Bool(Known(value)),
            (Fallback::Float(value), _) => Argument::Float(Known(value.to_bits())),
            (Fallback::Text(value), _) => Argument::Text(text(value)),
            (Fallback::DType(value), _) => Argument::DType(Known(value)),
            (Fallback::Absent, Kind::Int { .. }) => Argument::Int(Unknown),
            (Fallback::Absent, Kind::Float) => Argument::Float(Unknown),
            (Fallback::Absent, Kind::DType) => Argument::DType(Unknown),
            (Fallback::Absent, _) => Argument::Tensor(Tensor::ABSENT),
            (Fallback::Empty, Kind::Message { schema, .. }) => {
                Argument::Message(Message::empty(schema))
            }
            (Fallback::Empty, _) => Argument::Ints(list([])),
            (Fallback::Inferred, _) => Argument::DTypes(Unknown),
            (Fallback::OneGroup, _) => Argument::IntArray(IntArray {
                shape: list([Known(1), num_replicas]),
                values: num_replicas.and_then(|&count| list((0..count).map(Known))),
            }),
            (Fallback::GroupSize, _) => {
                Argument::Int(match earlier.iter().find_map(Argument::int_array)?.shape.items() {
                    &[_, size] => size,
                    _ => Unknown,
                })
            }
        })
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Argument {
    Tensor(Tensor),
    Tensors(Box<List<Tensor>>),
    Int(Int),
    Ints(List<Int>),
    IntArray(IntArray),
    Bool(Truth),
    /// The bits of an `f64`, so that arguments can be hashed.
    Float(Maybe<u64>),
    Text(Maybe<Text>),
    DType(Maybe<DType>),
    DTypes(List<Maybe<DType>>),
    Function(Function),
    Message(Message),
}

impl Argument {
    /// Whether this is what `Fallback::Absent` stands for.
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Int(Unknown) | Self::Float(Unknown) | Self::DType(Unknown))
            || self.tensor() == Some(&Tensor::ABSENT)
    }

    pub fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    pub fn int_array(&self) -> Option<&IntArray> {
        match self {
            Self::IntArray(array) => Some(array),
            _ => None,
        }
    }
}

impl Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tensor(value) => value.fmt(f),
            Self::Tensors(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Ints(value) => value.fmt(f),
            Self::IntArray(value) => value.fmt(f),
            Self::Bool(value) => value.fmt(f),
            Self::Float(Known(bits)) => write!(f, "{:?}", f64::from_bits(*bits)),
            Self::Float(absent) => absent.fmt(f),
            Self::Text(value) => value.fmt(f),
            Self::DType(value) => value.fmt(f),
            Self::DTypes(value) => value.fmt(f),
            Self::Function(_) => f.write_str("<function>"),
            Self::Message(value) => value.fmt(f),
        }
    }
}

type Trace = dyn Fn(&[Tensor]) -> Result<List<Tensor>> + Send + Sync;

/// A function attribute: it gives the types of its results for the types of its arguments.
#[derive(Clone)]
pub struct Function(pub Arc<Trace>);

impl Function {
    pub(crate) fn call(&self, arguments: &List<Tensor>) -> Result<List<Tensor>> {
        match arguments {
            Known(tensors) => self.0(tensors),
            absent => Ok(absent.clone()),
        }
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).cast::<()>().hash(state);
    }
}
