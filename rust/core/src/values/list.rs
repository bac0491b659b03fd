//! Lists. An unknown list has an unknown length; a known one may hold unknown items.

use std::fmt::{self, Display};

use smallvec::SmallVec;

use super::Maybe::{self, Failed, Known, Unknown};
use super::{Fault, Int, Truth, Value};

const SHOWN_ITEMS: usize = 16;

pub type List<T> = Maybe<Items<T>>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Items<T>(pub SmallVec<[T; 5]>);

#[inline]
pub fn list<T>(items: impl IntoIterator<Item = T>) -> List<T> {
    Known(Items(items.into_iter().collect()))
}

impl<T> std::ops::Deref for Items<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> List<T> {
    #[inline]
    pub fn empty() -> Self {
        Known(Items(SmallVec::new()))
    }

    /// The items, or none if the list is not known.
    #[inline]
    pub fn items(&self) -> &[T] {
        self.known().map_or(&[], |items| items)
    }

    #[inline]
    pub(crate) fn length(&self) -> Int {
        self.and_then(|items| Known(items.len() as i64))
    }
}

impl<T: Clone> List<T> {
    #[inline]
    pub(crate) fn map<U>(&self, each: impl Fn(T) -> U) -> List<U> {
        self.and_then(|items| list(items.iter().cloned().map(each)))
    }

    #[inline]
    pub(crate) fn concat(&self, other: &Self) -> Self {
        self.with(other, |left, right| list(left.iter().chain(right.iter()).cloned()))
    }

    /// `self[start:stop]`. A negative bound counts from the end, and one outside the list fails.
    pub(crate) fn slice(&self, start: Int, stop: Int) -> Self {
        self.with(&start.with(&stop, |&start, &stop| Known([start, stop])), |items, bounds| {
            let length = items.len() as i64;
            match bounds.map(|bound| if bound < 0 { bound + length } else { bound }) {
                [start, stop] if start.min(stop) >= 0 && start.max(stop) <= length => {
                    list(items.iter().take(stop as usize).skip(start as usize).cloned())
                }
                _ => Failed(Fault::Index),
            }
        })
    }

    /// `self[start:]`.
    pub(crate) fn slice_from(&self, start: Int) -> Self {
        self.slice(start, self.length())
    }
}

impl<T: Value> List<T> {
    #[inline]
    pub(crate) fn at(&self, index: Int) -> T {
        match (self, index) {
            (Known(items), Known(_)) => match index.to_usize().and_then(|index| items.get(index)) {
                Some(item) => item.clone(),
                None => T::absent(Some(Fault::Index)),
            },
            _ => T::absent(self.fault().or(index.fault())),
        }
    }

    /// `self[-count]`.
    pub(crate) fn at_from_end(&self, count: Int) -> T {
        self.at(self.length() - count)
    }

    pub(crate) fn contains(&self, wanted: &T) -> Truth {
        self.and_then(|items| {
            items.iter().fold(Known(false), |found, item| found.or(item.equals(wanted)))
        })
    }

    fn pairwise(&self, other: &Self, combine: impl Fn(&T, &T) -> T) -> Option<Self> {
        let (left, right) = (self.known()?, other.known()?);
        let pairs = left.iter().zip(right.iter());
        (left.len() == right.len()).then(|| list(pairs.map(|(a, b)| combine(a, b))))
    }
}

impl<T: Value> Value for List<T> {
    fn absent(fault: Option<Fault>) -> Self {
        fault.map_or(Unknown, Failed)
    }

    #[inline]
    fn equals(&self, other: &Self) -> Truth {
        self.with(other, |left, right| {
            let pairs = left.iter().zip(right.iter());
            pairs.fold(Known(left.len() == right.len()), |same, (a, b)| same.and(a.equals(b)))
        })
    }

    fn merge(&self, other: &Self) -> Self {
        let whole = if matches!(self, Unknown) { other } else { self };
        self.pairwise(other, T::merge).unwrap_or_else(|| whole.clone())
    }

    fn either(&self, other: &Self) -> Self {
        self.pairwise(other, T::either).unwrap_or(Unknown)
    }
}

impl<T: Display> Display for Items<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("[")?;
        for (index, item) in self.iter().take(SHOWN_ITEMS).enumerate() {
            write!(f, "{}{item}", if index > 0 { ", " } else { "" })?;
        }
        if self.len() > SHOWN_ITEMS {
            write!(f, ", and {} more", self.len() - SHOWN_ITEMS)?;
        }
        f.write_str("]")
    }
}
