//! Three-valued logic: one false part decides `and`, and one true part decides `or`.

use std::ops::Not;

use super::Maybe::{self, Failed, Known, Unknown};
use super::Value;

pub type Truth = Maybe<bool>;

impl Not for Truth {
    type Output = Truth;

    #[inline]
    fn not(self) -> Truth {
        self.and_then(|value| Known(!value))
    }
}

impl Truth {
    #[inline]
    pub(crate) fn and(self, other: Truth) -> Truth {
        match (self, other) {
            (Known(false), _) | (_, Known(false)) => Known(false),
            // An unknown left side may yet keep the right one from mattering.
            (Unknown | Failed(_), _) => self,
            (Known(true), _) => other,
        }
    }

    #[inline]
    pub(crate) fn or(self, other: Truth) -> Truth {
        !(!self).and(!other)
    }

    /// `then if self else otherwise`.
    #[inline]
    pub(crate) fn choose<T: Value>(self, then: &T, otherwise: &T) -> T {
        match self {
            Known(true) => then.clone(),
            Known(false) => otherwise.clone(),
            Unknown => then.either(otherwise),
            Failed(fault) => T::absent(Some(fault)),
        }
    }
}
