//! Tensors, of which a check sees only the type, and integer arrays, of which it sees the values.

use std::fmt::{self, Display};

use smallvec::SmallVec;

use super::Maybe::{self, Known, Unknown};
use super::{Fault, Int, List, Truth, Value, list};
use crate::dtype::DType;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub dtype: Maybe<DType>,
    pub shape: List<Int>,
}

pub type Tensors = SmallVec<[Tensor; 1]>;

impl Tensor {
    /// An optional tensor that was left out. Nothing is known of it, so no check on it fails.
    pub const ABSENT: Self = Self { dtype: Unknown, shape: Unknown };

    pub fn new(dtype: DType, shape: List<Int>) -> Self {
        Self { dtype: Known(dtype), shape }
    }

    #[inline]
    pub fn rank(&self) -> Int {
        self.shape.length()
    }
}

impl Value for Tensor {
    fn absent(fault: Option<Fault>) -> Self {
        Self { dtype: Value::absent(fault), shape: Value::absent(fault) }
    }

    fn equals(&self, other: &Self) -> Truth {
        self.dtype.equals(&other.dtype).and(self.shape.equals(&other.shape))
    }

    fn merge(&self, other: &Self) -> Self {
        Self { dtype: self.dtype.merge(&other.dtype), shape: self.shape.merge(&other.shape) }
    }

    fn either(&self, other: &Self) -> Self {
        Self { dtype: self.dtype.either(&other.dtype), shape: self.shape.either(&other.shape) }
    }
}

impl Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.shape {
            Unknown => write!(f, "{}[*]", self.dtype),
            shape => write!(f, "{}{shape}", self.dtype),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IntArray {
    pub shape: List<Int>,
    /// Row-major.
    pub values: List<Int>,
}

impl IntArray {
    pub fn rank(&self) -> Int {
        self.shape.length()
    }

    /// The entries under each index of the first dimension.
    pub fn rows(&self) -> List<List<Int>> {
        self.shape.at(Known(0)).with(&self.values, |&count, values| {
            let length = values.len() / count.max(1) as usize;
            list(
                (0..count as usize)
                    .map(|row| list(values[row * length..][..length].iter().copied())),
            )
        })
    }

    /// The entries under each index of the last dimension.
    pub(crate) fn columns(&self) -> List<List<Int>> {
        self.shape.at_from_end(Known(1)).with(&self.values, |&count, values| {
            let column = |first| list(values.iter().copied().skip(first).step_by(count as usize));
            list((0..count as usize).map(column))
        })
    }
}

impl Display for IntArray {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.rank() {
            Known(1) => self.values.fmt(f),
            Known(2) => self.rows().fmt(f),
            _ => write!(f, "{} in shape {}", self.values, self.shape),
        }
    }
}
