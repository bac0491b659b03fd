//! Lists and other array-likes as an array with the same values.
//!
//! `numpy.asarray` alone drops the masks of a list's arrays, and rounds what it promotes.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyOverflowError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::{
    PyBool, PyDict, PyFloat, PyInt, PyList, PyMemoryView, PySlice, PyString, PyTuple,
};
use xlaops_core::limits::{MAX_LISTED_ELEMENTS, MAX_RANK};
use xlaops_core::{Error, Result};

use super::Array;
use crate::convert::{bound_lists, dtypes, is_masked};
use crate::errors::{instead, passing, past_limit, wrong_type};

/// The entries of all lists at every depth, which are more than the elements.
const MAX_ENTRIES: usize = 4 * MAX_LISTED_ELEMENTS;
/// Values are compared as Python's objects, this many at a time.
const COMPARED: isize = 1 << 16;

type DType<'py> = Bound<'py, PyArrayDescr>;

pub fn as_array<'py>(name: &str, value: &Bound<'py, PyAny>) -> Result<Array<'py>> {
    let py = value.py();
    bound_lists(name, value)?;
    let numpy = py.import(intern!(py, "numpy")).map_err(passing)?;
    let mut reader =
        Reader { name, value, numpy, leaves: Vec::new(), has_plain_numbers: false, entries: 0 };
    let plain = reader.read(value, 0)?;
    let array = reader.convert("asarray", &plain)?;
    let joined = array.dtype();
    let changed = |what: &dyn std::fmt::Display| {
        Error::invalid(
            "dtype",
            format_args!("{name} mixes dtypes: its {what} would change as {joined}"),
        )
    };
    if joined.has_object() {
        return Ok(array);
    }
    if reader.has_plain_numbers && !is_number(&joined) {
        return Err(changed(&"numbers"));
    }
    for leaves in &reader.leaves {
        if !leaves.survive(&reader.numpy, &joined).map_err(|error| reader.failure(error))? {
            return Err(changed(&format_args!("values of {}", leaves.dtype)));
        }
    }
    Ok(array)
}

struct Reader<'a, 'py> {
    name: &'a str,
    value: &'a Bound<'py, PyAny>,
    numpy: Bound<'py, PyModule>,
    leaves: Vec<Leaves<'py>>,
    has_plain_numbers: bool,
    entries: usize,
}

impl<'py> Reader<'_, 'py> {
    /// `item` as lists of scalars and of arrays with no mask.
    fn read(&mut self, item: &Bound<'py, PyAny>, depth: usize) -> Result<Bound<'py, PyAny>> {
        if is_plain_number(item) {
            self.has_plain_numbers = true;
            return Ok(item.clone());
        }
        if !is_list_like(item) {
            return self.leaf(item);
        }
        let length = item.len().map_err(|error| self.failure(error))?;
        self.entries = self.entries.saturating_add(length);
        if depth >= MAX_RANK {
            return Err(past_limit(self.name, MAX_RANK, "dimensions"));
        }
        if self.entries > MAX_ENTRIES {
            let unit = "elements in lists; pass an array";
            return Err(past_limit(self.name, MAX_LISTED_ELEMENTS, unit));
        }
        let plain = PyList::empty(item.py());
        for inner in item.try_iter().map_err(|error| self.failure(error))?.take(length) {
            let inner = inner.map_err(|error| self.failure(error))?;
            plain.append(self.read(&inner, depth + 1)?).map_err(passing)?;
        }
        Ok(plain.into_any())
    }

    fn leaf(&mut self, item: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let array = self.convert("asanyarray", item)?;
        if is_masked(&array) {
            return Err(self.refusal());
        }
        let (dtype, rank) = (array.dtype(), array.ndim());
        // A scalar takes less room than its array, and an array may be costly to make again.
        let kept = if rank == 0 { item.clone() } else { array.into_any() };
        match self.leaves.iter().find(|leaf| leaf.rank == rank && leaf.dtype.is_equiv_to(&dtype)) {
            Some(leaves) => leaves.items.append(&kept).map_err(passing)?,
            None => {
                let items = PyList::new(item.py(), [&kept]).map_err(passing)?;
                self.leaves.push(Leaves { dtype, rank, items });
            }
        }
        Ok(kept)
    }

    fn convert(&self, function: &str, item: &Bound<'py, PyAny>) -> Result<Array<'py>> {
        let array = self.numpy.call_method1(function, (item,));
        array.map_err(|error| self.failure(error))?.cast_into().map_err(|_| self.refusal())
    }

    fn failure(&self, error: PyErr) -> Error {
        if error.is_instance_of::<PyOverflowError>(self.value.py()) {
            return Error::invalid("dtype", format_args!("{} mixes dtypes: {error}", self.name));
        }
        instead(self.value.py(), error, self.refusal())
    }

    fn refusal(&self) -> Error {
        wrong_type(self.name, "an array with no mask, or lists of equal length", self.value)
    }
}

/// A number of Python's that any dtype of numbers which NumPy would promote it to can hold.
fn is_plain_number(item: &Bound<PyAny>) -> bool {
    let fits_a_float = |value: i64| value.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS;
    item.is_exact_instance_of::<PyFloat>()
        || item.is_exact_instance_of::<PyBool>()
        || (item.is_exact_instance_of::<PyInt>() && item.extract().is_ok_and(fits_a_float))
}

/// Whether NumPy would read `item` entry by entry.
fn is_list_like(item: &Bound<PyAny>) -> bool {
    let has = |name: &str| item.hasattr(name).unwrap_or(false);
    item.is_exact_instance_of::<PyList>()
        || item.is_exact_instance_of::<PyTuple>()
        || (!["__array__", "__array_interface__", "__array_struct__"].into_iter().any(has)
            && ["__len__", "__getitem__"].into_iter().all(has)
            && !(item.is_instance_of::<PyString>() || item.is_instance_of::<PyDict>())
            && PyMemoryView::from(item).is_err())
}

fn is_number(dtype: &DType) -> bool {
    b"biufc".contains(&dtype.kind()) || dtypes::from_numpy(dtype).is_some()
}

/// The scalars, or the arrays of one rank, that have one dtype.
struct Leaves<'py> {
    dtype: DType<'py>,
    rank: usize,
    items: Bound<'py, PyList>,
}

impl<'py> Leaves<'py> {
    /// Whether each value is the same in the dtype to which NumPy promoted it.
    fn survive(&self, numpy: &Bound<'py, PyModule>, joined: &DType<'py>) -> PyResult<bool> {
        let (own, py) = (&self.dtype, numpy.py());
        if is_number(own) != is_number(joined) || (!is_number(own) && own.kind() != joined.kind()) {
            return Ok(false);
        }
        let only_widens = own.kind() == joined.kind() && b"iufcSU".contains(&own.kind());
        if own.is_equiv_to(joined) || (only_widens && own.itemsize() < joined.itemsize()) {
            return Ok(true);
        }
        // Python compares its numbers exactly, but has no times as fine as NumPy's.
        let exact = if b"mM".contains(&own.kind()) { own } else { &PyArrayDescr::object(py) };
        let given = numpy.call_method1("ravel", (&self.items,))?;
        for start in (0..given.len()? as isize).step_by(COMPARED as usize) {
            let part = given.get_item(PySlice::new(py, start, start + COMPARED, 1))?;
            let before = part.call_method1("astype", (exact,))?;
            let after = part.call_method1("astype", (joined,))?.call_method1("astype", (exact,))?;
            let is_not_nan = before.rich_compare(&before, CompareOp::Eq)?;
            let differs = before.rich_compare(after, CompareOp::Ne)?.bitand(is_not_nan)?;
            if differs.call_method0("any")?.is_truthy()? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
