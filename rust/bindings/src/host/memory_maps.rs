//! Two maps of one file have different addresses, yet a write to one shows in the other.

use std::ops::Range;
use std::path::PathBuf;

use numpy::PyUntypedArray;
use pyo3::intern;
use pyo3::prelude::*;
use xlaops_interop::arrays::{addresses, owns_memory};

use super::buffers::Array;

#[inline]
pub fn overlap(sources: &[&Array], target: &Array) -> bool {
    if owns_memory(target) {
        return false;
    }
    let Some((file, written)) = place_in_file(target) else { return false };
    sources.iter().filter_map(|source| place_in_file(source)).any(|(other, read)| {
        let is_same = target
            .py()
            .import("os.path")
            .and_then(|path| path.call_method1("samefile", (&file, &other))?.is_truthy());
        is_same.unwrap_or(file == other) && read.start < written.end && written.start < read.end
    })
}

/// The file and the bytes of it that `array` covers, if it is a `numpy.memmap` or a view of one.
fn place_in_file(array: &Array) -> Option<(PathBuf, Range<usize>)> {
    let py = array.py();
    let mut root = array.clone();
    loop {
        let base = root.getattr(intern!(py, "base")).ok().filter(|base| !base.is_none())?;
        match base.cast_into::<PyUntypedArray>() {
            Ok(base) => root = base,
            Err(_) => break,
        }
    }
    let file = root.getattr(intern!(py, "filename")).ok()?.extract().ok()?;
    let offset: usize = root.getattr(intern!(py, "offset")).ok()?.extract().ok()?;
    let (own, shift) = (addresses(array), offset.wrapping_sub(addresses(&root).start));
    Some((file, own.start.wrapping_add(shift)..own.end.wrapping_add(shift)))
}
