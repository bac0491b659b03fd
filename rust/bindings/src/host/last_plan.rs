//! A loop makes the same call again and again, and checking a small one costs more than its copy.

use std::cell::Cell;
use std::rc::Rc;

use pyo3::prelude::*;
use pyo3::types::PyInt;
use smallvec::SmallVec;
use xlaops_core::limits::MAX_RANK;
use xlaops_core::{DType, Layout, Op, Shuffle};

use super::Value;
use crate::convert::Sequence;

type Integers = SmallVec<[Word; 8]>;

/// The arguments of a call, flattened.
#[derive(PartialEq)]
enum Word {
    LeftOut,
    Integer(i64),
    /// A list of this many integers follows.
    List(usize),
}

/// Everything that a plan and its checks depend on.
struct Planned {
    op: &'static Op,
    dtype: Option<DType>,
    width: usize,
    shape: Vec<usize>,
    strides: Vec<isize>,
    given: Integers,
    shuffle: Rc<Shuffle>,
}

thread_local! {
    static LAST: Cell<Option<Box<Planned>>> = const { Cell::new(None) };
}

/// The plan of this thread's last call if that was the same one, and otherwise `plan()`.
#[inline]
pub fn reused_or(
    op: &'static Op,
    dtype: Option<DType>,
    layout: Layout,
    given: &[Value],
    plan: impl FnOnce() -> PyResult<Shuffle>,
) -> PyResult<Rc<Shuffle>> {
    let Some(given) = plain_integers(given) else { return plan().map(Rc::new) };
    let is_same = |last: &Planned| {
        std::ptr::eq(last.op, op)
            && (last.dtype, last.width) == (dtype, layout.width)
            && last.shape.iter().eq(layout.shape)
            && last.strides.iter().eq(layout.strides)
            && last.given == given
    };
    if let Some(last) = LAST.take().filter(|last| is_same(last)) {
        let shuffle = Rc::clone(&last.shuffle);
        LAST.set(Some(last));
        return Ok(shuffle);
    }
    let shuffle = Rc::new(plan()?);
    let Layout { shape, strides, width } = layout;
    let (shape, strides) = (shape.into(), strides.into());
    LAST.set(Some(Box::new(Planned {
        op,
        dtype,
        width,
        shape,
        strides,
        given,
        shuffle: Rc::clone(&shuffle),
    })));
    Ok(shuffle)
}

/// None unless each argument is left out, a Python integer, or a short list of those.
#[inline]
fn plain_integers(given: &[Value]) -> Option<Integers> {
    let integer = |value: &Bound<PyAny>| value.cast_exact::<PyInt>().ok()?.extract().ok();
    let mut integers = Integers::new();
    for value in given {
        let Some(value) = value else {
            integers.push(Word::LeftOut);
            continue;
        };
        if let Some(value) = integer(value) {
            integers.push(Word::Integer(value));
            continue;
        }
        let items = Sequence::of(value).filter(|items| items.len() <= MAX_RANK)?;
        integers.push(Word::List(items.len()));
        for index in 0..items.len() {
            integers.push(Word::Integer(integer(&items.get(index).ok()?)?));
        }
    }
    Some(integers)
}
