//! NumPy arrays as the engine's buffers.

use std::ops::Range;

use numpy::npyffi::{NPY_ARRAY_OWNDATA, NPY_ARRAY_WRITEABLE};
use numpy::{
    PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods,
};
use pyo3::{Bound, PyResult};
use smallvec::SmallVec;
use xlaops_copy::Source;

use crate::reuse;

type Array<'py> = Bound<'py, PyUntypedArray>;
type Few<T> = SmallVec<[T; 2]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BufferError {
    #[error("must not hold Python objects")]
    Objects,
    #[error("must be writable")]
    ReadOnly,
    #[error("must be C-contiguous")]
    Strided,
    #[error("must not overlap the input")]
    Overlap,
    #[error("must not hold arrays that overlap each other")]
    TargetsOverlap,
}

/// The first element, and the range of bytes around it that the array reaches.
fn extent(array: &Array) -> (*mut u8, Range<isize>) {
    // SAFETY: `array` keeps the object alive, and the interpreter is attached.
    let first = unsafe { (*array.as_array_ptr()).fields.data.cast::<u8>() };
    if array.is_empty() {
        return (first, 0..0);
    }
    let mut bytes = 0..array.dtype().itemsize() as isize;
    for (&size, &stride) in array.shape().iter().zip(array.strides()) {
        let reach = stride.saturating_mul(size as isize - 1);
        bytes = bytes.start.saturating_add(reach.min(0))..bytes.end.saturating_add(reach.max(0));
    }
    (first, bytes)
}

/// Allocates a C-contiguous array, every byte of which the caller must then write.
///
/// A large one takes the memory of the last that was freed, if that has its size. Otherwise NumPy
/// asks for huge pages and touches none, so each thread of a copy faults in its own part.
pub fn allocate<'py>(shape: &[usize], dtype: &Bound<'py, PyArrayDescr>) -> PyResult<Array<'py>> {
    let (py, rank) = (dtype.py(), shape.len().try_into()?);
    // SAFETY: NumPy only reads the sizes, refuses any that look negative, and takes over the new
    // reference to the dtype. It gives an array or sets an error.
    let empty = || unsafe {
        let array = PY_ARRAY_API.PyArray_Empty(
            py,
            rank,
            shape.as_ptr().cast_mut().cast(),
            dtype.clone().into_dtype_ptr(),
            0,
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    };
    let bytes = shape.iter().fold(dtype.itemsize(), |bytes, &size| bytes.saturating_mul(size));
    if bytes < reuse::LEAST_BYTES { empty() } else { reuse::with_reuse(py, empty) }
}

/// Whether the array's memory is its own, and so not that of a file or of another object.
#[inline]
pub fn owns_memory(array: &Array) -> bool {
    flags(array) & NPY_ARRAY_OWNDATA != 0
}

#[inline]
fn flags(array: &Array) -> i32 {
    // SAFETY: `array` keeps the object alive, and the interpreter is attached.
    unsafe { (*array.as_array_ptr()).fields.flags }
}

/// The addresses between an array's first byte and its last.
pub fn addresses(array: &Array) -> Range<usize> {
    let (first, bytes) = extent(array);
    first.wrapping_offset(bytes.start).addr()..first.wrapping_offset(bytes.end).addr()
}

/// Refuses ranges that are written if they overlap each other, or one that is read. A range comes
/// with the space that it lies in.
#[inline]
pub fn check_apart<Space: Ord + Copy>(
    read: impl IntoIterator<Item = (Space, Range<usize>)>,
    written: impl IntoIterator<Item = (Space, Range<usize>)>,
) -> Result<(), BufferError> {
    let ends = |(space, bytes): (Space, Range<usize>)| {
        (!bytes.is_empty()).then_some([(space, bytes.start), (space, bytes.end)])
    };
    let mut written: Few<_> = written.into_iter().filter_map(ends).collect();
    written.sort_unstable();
    if written.windows(2).any(|pair| pair[0][1] > pair[1][0]) {
        return Err(BufferError::TargetsOverlap);
    }
    for [start, end] in read.into_iter().filter_map(ends) {
        let next = written.get(written.partition_point(|&[_, written_end]| written_end <= start));
        if next.is_some_and(|&[written_start, _]| written_start < end) {
            return Err(BufferError::Overlap);
        }
    }
    Ok(())
}

/// Calls `work` with the memory of `sources` and of `targets`, if they are fit for a copy.
///
/// As in NumPy's own copies, Python threads must not write to these arrays meanwhile.
#[inline]
pub fn with_buffers<T>(
    sources: &[Array],
    targets: &[Array],
    work: impl FnOnce(&[Source], &mut [&mut [u8]]) -> T,
) -> Result<T, BufferError> {
    if sources.iter().chain(targets).any(|array| array.dtype().has_object()) {
        return Err(BufferError::Objects);
    }
    if targets.iter().any(|target| flags(target) & NPY_ARRAY_WRITEABLE == 0) {
        return Err(BufferError::ReadOnly);
    }
    if !targets.iter().all(Array::is_c_contiguous) {
        return Err(BufferError::Strided);
    }
    let in_memory = |array: &Array| ((), addresses(array));
    check_apart(sources.iter().map(in_memory), targets.iter().map(in_memory))?;
    let source = |array| match extent(array) {
        (_, bytes) if bytes.is_empty() => Source { bytes: &[], origin: 0 },
        (first, bytes) => Source {
            // SAFETY: an array's elements lie in one allocation, which lives as long as `array`.
            bytes: unsafe { std::slice::from_raw_parts(first.offset(bytes.start), bytes.len()) },
            origin: bytes.start.unsigned_abs(),
        },
    };
    let target = |array| match extent(array) {
        (_, bytes) if bytes.is_empty() => &mut [][..],
        // SAFETY: the target is contiguous, writable, alive, and apart from every other array.
        (first, bytes) => unsafe { std::slice::from_raw_parts_mut(first, bytes.len()) },
    };
    let sources: Few<_> = sources.iter().map(source).collect();
    Ok(work(&sources, &mut targets.iter().map(target).collect::<Few<_>>()))
}
