//! A copy writes whole elements, and so also the bytes of a record that belong to none of its fields.
//! In a view such as `records[["a", "c"]]`, those bytes are the fields that were left out.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use xlaops_core::{Error, Result};
use xlaops_interop::arrays::owns_memory;

use super::Array;
use super::memory_maps::root;
use crate::errors::passing;

/// Refuses an `out` whose gaps between fields may be someone's data.
#[inline]
pub fn check_writable(out: &Array, dtype: &Bound<PyArrayDescr>) -> Result<()> {
    if !dtype.has_fields() || !has_gaps(dtype).map_err(passing)? {
        return Ok(());
    }
    let root = root(out);
    let declared = root.dtype();
    if declared.is_equiv_to(dtype) && (owns_memory(&root) || declared.is_aligned_struct()) {
        return Ok(());
    }
    let message = format_args!(
        "out must not be a view that hides fields, which a copy would overwrite, got dtype {dtype}"
    );
    Err(Error::invalid("out", message))
}

fn has_gaps(dtype: &Bound<PyArrayDescr>) -> PyResult<bool> {
    let mut waiting = vec![dtype.clone()];
    while let Some(record) = waiting.pop() {
        if record.has_subarray() {
            waiting.push(record.base());
        }
        let Some(names) = record.names() else { continue };
        let mut fields: Vec<_> =
            names.iter().map(|name| record.get_field(name)).collect::<PyResult<_>>()?;
        fields.sort_unstable_by_key(|&(_, offset)| offset);
        let mut covered = 0;
        for (field, offset) in fields {
            if offset > covered {
                return Ok(true);
            }
            covered = covered.max(offset + field.itemsize());
            waiting.push(field);
        }
        if covered < record.itemsize() {
            return Ok(true);
        }
    }
    Ok(false)
}
