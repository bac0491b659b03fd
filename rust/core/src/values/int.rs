//! Integers with Python's arithmetic, checked against 64 bits.

use std::ops::{Add, Mul, Neg, Rem, Sub};

use super::Maybe::{self, Failed, Known, Unknown};
use super::{Fault, Truth};

pub type Int = Maybe<i64>;

#[inline]
fn checked(result: Option<i64>) -> Int {
    result.map_or(Failed(Fault::Overflow), Known)
}

impl Add for Int {
    type Output = Int;

    #[inline]
    fn add(self, other: Int) -> Int {
        self.with(&other, |a, b| checked(a.checked_add(*b)))
    }
}

impl Sub for Int {
    type Output = Int;

    #[inline]
    fn sub(self, other: Int) -> Int {
        self.with(&other, |a, b| checked(a.checked_sub(*b)))
    }
}

impl Neg for Int {
    type Output = Int;

    fn neg(self) -> Int {
        Known(0) - self
    }
}

impl Mul for Int {
    type Output = Int;

    #[inline]
    fn mul(self, other: Int) -> Int {
        match (self, other) {
            (Known(0), Unknown) | (Unknown, Known(0)) => Known(0),
            _ => self.with(&other, |a, b| checked(a.checked_mul(*b))),
        }
    }
}

impl Rem for Int {
    type Output = Int;

    /// The sign is the divisor's, as in Python.
    #[inline]
    fn rem(self, divisor: Int) -> Int {
        self.with(&divisor, |&a, &b| match a.checked_rem(b) {
            None if b == 0 => Failed(Fault::ZeroDivisor),
            Some(rest) if rest != 0 && (rest < 0) != (b < 0) => Known(rest + b),
            rest => Known(rest.unwrap_or(0)),
        })
    }
}

impl Int {
    #[inline]
    pub(crate) fn floor_div(self, divisor: Int) -> Int {
        self.with(&divisor, |&a, &b| match a.checked_div(b) {
            None if b == 0 => Failed(Fault::ZeroDivisor),
            Some(quotient) if a % b != 0 && (a < 0) != (b < 0) => Known(quotient - 1),
            quotient => checked(quotient),
        })
    }

    #[inline]
    pub(crate) fn below(self, other: Int) -> Truth {
        self.with(&other, |a, b| Known(a < b))
    }

    #[inline]
    pub(crate) fn at_most(self, other: Int) -> Truth {
        self.with(&other, |a, b| Known(a <= b))
    }

    #[inline]
    pub(crate) fn above(self, other: Int) -> Truth {
        other.below(self)
    }

    #[inline]
    pub(crate) fn at_least(self, other: Int) -> Truth {
        other.at_most(self)
    }

    /// The value as a position or a count, if it is known and not negative.
    #[inline]
    pub fn to_usize(self) -> Option<usize> {
        usize::try_from(*self.known()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn division_rounds_down_as_in_python() {
        for (a, b, quotient, rest) in
            [(7, 2, 3, 1), (-7, 2, -4, 1), (7, -2, -4, -1), (-6, 2, -3, 0)]
        {
            assert_eq!(Known(a).floor_div(Known(b)), Known(quotient));
            assert_eq!(Known(a) % Known(b), Known(rest));
        }
    }

    #[test]
    fn faults_are_values() {
        assert_eq!(Known(1).floor_div(Known(0)), Failed(Fault::ZeroDivisor));
        assert_eq!(Known(1) % Known(0), Failed(Fault::ZeroDivisor));
        assert_eq!(Known(i64::MIN).floor_div(Known(-1)), Failed(Fault::Overflow));
        assert_eq!(Known(i64::MIN) % Known(-1), Known(0));
        assert_eq!(Known(i64::MAX) + Known(1) + Unknown, Failed(Fault::Overflow));
    }
}
