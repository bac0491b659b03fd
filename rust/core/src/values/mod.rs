//! What a spec's expressions compute with. Any value may be unknown.
//!
//! An operation that goes wrong gives a `Failed` value, as a float gives NaN. It becomes an error
//! when it reaches a check or a result, so the arithmetic in between reads as it does in the spec.

mod int;
mod list;
mod tensor;
mod truth;

use std::fmt::{self, Display};

pub use int::Int;
pub use list::{Items, List, list};
pub use tensor::{IntArray, Tensor, Tensors};
pub use truth::Truth;

use crate::error::shorten;
use Maybe::{Failed, Known, Unknown};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Maybe<T> {
    Known(T),
    #[default]
    Unknown,
    Failed(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Fault {
    #[error("a size overflows 64 bits")]
    Overflow,
    #[error("a divisor is zero")]
    ZeroDivisor,
    #[error("an index is out of range")]
    Index,
    #[error("lists do not fit together")]
    Lengths,
    #[error("a range is too long")]
    Range,
}

impl<T> Maybe<T> {
    #[inline]
    pub fn known(&self) -> Option<&T> {
        match self {
            Known(value) => Some(value),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn fault(&self) -> Option<Fault> {
        match self {
            Failed(fault) => Some(*fault),
            _ => None,
        }
    }

    /// `then` of the value, if there is one.
    #[inline]
    pub(crate) fn and_then<U>(&self, then: impl FnOnce(&T) -> Maybe<U>) -> Maybe<U> {
        match self {
            Known(value) => then(value),
            Unknown => Unknown,
            Failed(fault) => Failed(*fault),
        }
    }

    /// `then` of both values, if there are both.
    #[inline]
    pub(crate) fn with<U, V>(
        &self,
        other: &Maybe<U>,
        then: impl FnOnce(&T, &U) -> Maybe<V>,
    ) -> Maybe<V> {
        match (self, other) {
            (Known(left), Known(right)) => then(left, right),
            (Failed(fault), _) | (_, Failed(fault)) => Failed(*fault),
            _ => Unknown,
        }
    }
}

/// What every type of the spec language can do.
pub trait Value: Clone {
    /// An unknown value, or a failed one.
    fn absent(fault: Option<Fault>) -> Self;
    fn equals(&self, other: &Self) -> Truth;
    /// All that either knows, for values that a check has made equal.
    fn merge(&self, other: &Self) -> Self;
    /// What holds whichever of the two it turns out to be.
    fn either(&self, other: &Self) -> Self;
}

/// A value with no parts that could be unknown on their own.
pub trait Atom: Clone + PartialEq {}
impl Atom for i64 {}
impl Atom for bool {}
impl Atom for crate::DType {}
impl Atom for Text {}

impl<T: Atom> Value for Maybe<T> {
    fn absent(fault: Option<Fault>) -> Self {
        fault.map_or(Unknown, Failed)
    }

    #[inline]
    fn equals(&self, other: &Self) -> Truth {
        self.with(other, |left, right| Known(left == right))
    }

    fn merge(&self, other: &Self) -> Self {
        if *self == Unknown { other } else { self }.clone()
    }

    fn either(&self, other: &Self) -> Self {
        if self == other { self.clone() } else { Unknown }
    }
}

impl<T: Display> Display for Maybe<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Known(value) => value.fmt(f),
            Unknown => f.write_str("?"),
            Failed(fault) => write!(f, "<{fault}>"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Text(pub std::borrow::Cow<'static, str>);

pub(crate) fn text(literal: &'static str) -> Maybe<Text> {
    Known(Text(literal.into()))
}

impl Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}", shorten(&self.0, 80))
    }
}
