//! The functions of the spec language. `specs/README.md` says what each one gives.

use smallvec::SmallVec;

use crate::dtype::{DType, DTypeSet};
use crate::limits::MAX_INTEGERS;
use crate::values::Maybe::{self, Failed, Known, Unknown};
use crate::values::{Fault, Int, List, Tensor, Truth, Value, list};

#[inline]
pub fn tensor(dtype: Maybe<DType>, shape: &List<Int>) -> Tensor {
    Tensor { dtype, shape: shape.clone() }
}

#[inline]
pub fn max(left: Int, right: Int) -> Int {
    left.with(&right, |a, b| Known(*a.max(b)))
}

pub fn min(left: Int, right: Int) -> Int {
    left.with(&right, |a, b| Known(*a.min(b)))
}

#[inline]
pub fn sum(terms: &List<Int>) -> Int {
    terms.and_then(|terms| terms.iter().fold(Known(0), |total, &term| total + term))
}

pub fn product(factors: &List<Int>) -> Int {
    factors.and_then(|factors| factors.iter().fold(Known(1), |total, &factor| total * factor))
}

pub fn bits(dtype: Maybe<DType>) -> Int {
    dtype.and_then(|dtype| Known(dtype.bits()))
}

pub fn is_in(dtype: Maybe<DType>, family: DTypeSet) -> Truth {
    dtype.and_then(|&dtype| Known(family.has(dtype)))
}

pub fn reversed<T: Clone>(items: &List<T>) -> List<T> {
    items.and_then(|items| list(items.iter().rev().cloned()))
}

pub fn range(count: Int) -> List<Int> {
    count.and_then(|&count| {
        if count > MAX_INTEGERS as i64 { Failed(Fault::Range) } else { list((0..count).map(Known)) }
    })
}

#[inline]
pub fn enumerate<T: Clone>(items: &List<T>) -> List<(Int, T)> {
    items.and_then(|items| list((0..).map(Known).zip(items.iter().cloned())))
}

/// The length that all the lists share, taken from any that has one.
#[inline]
fn shared_length(lengths: &[Int]) -> Int {
    lengths.iter().fold(Unknown, |shared, &length| match (shared, length) {
        (Known(a), Known(b)) if a != b => Failed(Fault::Lengths),
        (_, Failed(_)) => length,
        _ => shared.merge(&length),
    })
}

macro_rules! zips {
    ($($name:ident($($items:ident: $type:ident),*);)*) => {$(
        #[inline]
        pub fn $name<$($type: Value),*>($($items: &List<$type>),*) -> List<($($type),*)> {
            shared_length(&[$($items.length()),*])
                .and_then(|&length| list((0..length).map(|index| ($($items.at(Known(index))),*))))
        }
    )*};
}

zips! {
    zip(a: A, b: B);
    zip3(a: A, b: B, c: C);
    zip4(a: A, b: B, c: C, d: D);
}

pub fn interleave<T: Value>(evens: &List<T>, odds: &List<T>) -> List<T> {
    zip(evens, odds).and_then(|pairs| list(pairs.iter().cloned().flat_map(<[T; 2]>::from)))
}

pub fn first_known<T: Value>(left: &T, right: &T) -> T {
    left.merge(right)
}

pub fn merged<T: Value>(items: &List<T>) -> T {
    items.items().iter().fold(T::absent(items.fault()), |all, item| all.merge(item))
}

/// Whether the integers are all there: not if one is unknown or failed.
#[inline]
fn complete(items: &[Int]) -> Truth {
    items.iter().fold(Known(true), |all, item| all.with(item, |_, _| Known(true)))
}

fn has_repeat(items: &[Int]) -> bool {
    let known = items.iter().filter_map(|item| item.known().copied());
    if items.len() <= 8 {
        return known.clone().enumerate().any(|(i, a)| known.clone().take(i).any(|b| a == b));
    }
    let mut sorted: SmallVec<[i64; 32]> = known.collect();
    sorted.sort_unstable();
    sorted.windows(2).any(|pair| pair[0] == pair[1])
}

pub fn distinct_indexes(indexes: &List<Int>, count: Int) -> Truth {
    indexes.and_then(|indexes| {
        let in_range = |index: Int| index.at_least(Known(0)).and(index.below(count));
        indexes.iter().fold(Known(!has_repeat(indexes)), |all, &index| all.and(in_range(index)))
    })
}

pub fn is_sorted(items: &List<Int>) -> Truth {
    items.and_then(|items| {
        Known(items.iter().filter_map(Maybe::known).is_sorted()).and(complete(items))
    })
}

/// For each position below `length`, which entry of `positions` names it.
#[inline]
fn entries_by_position(positions: &[Int], length: usize) -> SmallVec<[Option<u32>; 8]> {
    let mut entries = SmallVec::from_elem(None, length);
    for (entry, position) in (0..).zip(positions) {
        if let Some(slot) = position.to_usize().and_then(|position| entries.get_mut(position)) {
            *slot = Some(entry);
        }
    }
    entries
}

pub fn without<T: Clone>(items: &List<T>, positions: &List<Int>) -> List<T> {
    items.with(positions, |items, positions| {
        let entries = entries_by_position(positions, items.len());
        let kept = items.iter().zip(&entries).filter(|(_, entry)| entry.is_none());
        complete(positions).and_then(|_| list(kept.map(|(item, _)| item.clone())))
    })
}

pub fn place<T: Value>(placed: &List<T>, positions: &List<Int>, rest: &List<T>) -> List<T> {
    let count = shared_length(&[placed.length(), positions.length()]);
    let length = count + rest.length();
    length.with(&distinct_indexes(positions, length), |&length, &fits| {
        if !fits {
            return Failed(Fault::Index);
        }
        let mut others = rest.items().iter();
        let entries = entries_by_position(positions.items(), length as usize);
        list(entries.iter().filter_map(|entry| match entry {
            Some(entry) => Some(placed.at(Known((*entry).into()))),
            None => others.next().cloned(),
        }))
    })
}

/// For a message: what negative dimensions would mean in NumPy, or nothing if none would.
pub fn negative_hint(dimensions: &List<Int>, rank: Int) -> String {
    let from_end = |&d: &Int| Some((d, d + rank)).filter(|_| d.below(Known(0)) == Known(true));
    match dimensions
        .items()
        .iter()
        .filter_map(from_end)
        .find(|(_, meant)| meant.to_usize().is_some())
    {
        Some((given, meant)) => {
            format!("; dimensions are never negative, so for {given} write {meant}")
        }
        None => String::new(),
    }
}

/// The two least changes that make `size` a multiple of `count`.
pub fn split_hint(size: Int, count: Int) -> String {
    let (Known(size @ 1..), Known(count @ 1..)) = (size, count) else {
        return String::new();
    };
    let (mut divisor, mut rest) = (size, count);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    let padded = size.unsigned_abs().next_multiple_of(count.unsigned_abs());
    let entries = if size == 1 { "entry" } else { "entries" };
    format!("; pad it to {padded}, or repeat its {size} {entries} {} times", count / divisor)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ints<const N: usize>(values: [i64; N]) -> List<Int> {
        list(values.map(Known))
    }

    #[test]
    fn a_check_fails_only_if_no_unknown_could_save_it() {
        assert_eq!(distinct_indexes(&ints([0, 5]), Unknown), Unknown);
        assert_eq!(distinct_indexes(&ints([5, 5]), Unknown), Known(false));
        assert_eq!(distinct_indexes(&ints([-1]), Unknown), Known(false));
        assert_eq!(is_sorted(&list([Known(2), Unknown, Known(1)])), Known(false));
        assert_eq!(is_sorted(&list([Known(1), Unknown])), Unknown);
        assert_eq!(list([Unknown, Known(1)]).equals(&ints([7, 2])), Known(false));
    }

    #[test]
    fn lengths_come_from_any_list_that_has_one() {
        assert_eq!(zip(&List::<Int>::Unknown, &ints([4])), list([(Unknown, Known(4))]));
        assert_eq!(place(&Unknown, &ints([1]), &ints([9])), list([Known(9), Unknown]));
    }

    #[test]
    fn lists_that_do_not_fit_fail() {
        assert_eq!(zip(&ints([1]), &ints([1, 2])), Failed(Fault::Lengths));
        assert_eq!(place(&ints([1]), &ints([2]), &ints([9])), Failed(Fault::Index));
        assert_eq!(ints([1]).at(Known(-1)), Failed(Fault::Index));
        assert_eq!(ints([1]).at_from_end(Known(2)), Failed(Fault::Index));
        assert_eq!(ints([1]).slice_from(Known(2)), Failed(Fault::Index));
        assert_eq!(ints([1]).slice(Known(0), Known(-2)), Failed(Fault::Index));
        assert_eq!(range(Known(i64::MAX)), Failed(Fault::Range));
    }

    #[test]
    fn subscripts_count_from_the_end_as_in_python() {
        let items = ints([4, 5, 6]);
        assert_eq!(items.at_from_end(Known(1)), Known(6));
        assert_eq!(items.slice(Known(0), Known(-1)), ints([4, 5]));
        assert_eq!(items.slice(Known(-2), Known(2)), ints([5]));
        assert_eq!(items.slice(Known(2), Known(1)), ints([]));
        assert_eq!(items.slice_from(Known(3)), ints([]));
        assert_eq!(items.slice_from(Unknown), Unknown);
        assert_eq!(List::<Int>::Unknown.at_from_end(Known(1)), Unknown);
    }
}
