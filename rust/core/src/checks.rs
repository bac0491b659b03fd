//! Where values become verdicts: the few calls that can refuse an op.

use crate::dtype::{DType, DTypeSet};
use crate::error::{Error, Result};
use crate::limits::MAX_RANK;
use crate::values::Maybe::{self, Failed, Known, Unknown};
use crate::values::{Fault, List, Tensor, Tensors, Truth};

#[cold]
fn failed(fault: Fault, computing: &str) -> Error {
    let id = if fault == Fault::Overflow { "overflow" } else { "missing_check" };
    Error::invalid(id, format_args!("{fault} while computing {computing}"))
}

/// Refuses the call if `condition` is false. If it is unknown, the check waits for real arrays.
#[inline]
pub fn require(id: &'static str, condition: Truth, message: impl FnOnce() -> String) -> Result<()> {
    match condition {
        Known(true) | Unknown => Ok(()),
        Known(false) => Err(Error::invalid(id, message())),
        Failed(fault) => Err(failed(fault, id)),
    }
}

/// The items that the check `id` applies to.
#[inline]
pub fn each<'a, T: Clone>(
    id: &str,
    items: &'a List<T>,
) -> Result<impl Iterator<Item = T> + use<'a, T>> {
    match items {
        Failed(fault) => Err(failed(*fault, id)),
        _ => Ok(items.items().iter().cloned()),
    }
}

/// The dtype that `tensors` share, which must be one of `allowed`.
#[inline]
pub fn shared_dtype(
    tensors: &[(&str, &Tensor)],
    allowed: DTypeSet,
    described: &str,
) -> Result<Maybe<DType>> {
    let mut known =
        tensors.iter().filter_map(|(name, tensor)| Some((name, *tensor.dtype.known()?)));
    let Some((first, dtype)) = known.next() else { return Ok(Unknown) };
    if !allowed.has(dtype) {
        let message = format_args!("the dtype of {first} must be {described}, got {dtype}");
        return Err(Error::invalid("dtype", message));
    }
    if let Some((name, other)) = known.find(|(_, other)| *other != dtype) {
        let message =
            format_args!("{first} and {name} must have the same dtype, got {dtype} and {other}");
        return Err(Error::invalid("dtype", message));
    }
    Ok(Known(dtype))
}

/// The op's results, once it is clear that XLA could hold them.
#[inline]
pub fn results<const N: usize>(tensors: [Tensor; N]) -> Result<Tensors> {
    tensors.iter().try_for_each(check_result)?;
    Ok(tensors.into_iter().collect())
}

pub fn list_of_results(tensors: &List<Tensor>) -> Result<Tensors> {
    match tensors {
        Known(tensors) => {
            tensors.iter().try_for_each(check_result)?;
            Ok(tensors.iter().cloned().collect())
        }
        Unknown => Err(too_vague()),
        Failed(fault) => Err(failed(*fault, "the results")),
    }
}

fn too_vague() -> Error {
    Error::invalid("unknown_results", "too little is known to tell how many results there are")
}

fn check_result(tensor: &Tensor) -> Result<()> {
    let sizes = tensor.shape.items();
    let whole = tensor.dtype.fault().or(tensor.shape.fault());
    if let Some(fault) = whole.or_else(|| sizes.iter().find_map(Maybe::fault)) {
        return Err(failed(fault, "the result's shape"));
    }
    let mut known = sizes.iter().filter_map(Maybe::known);
    if known.clone().any(|&size| size < 0) {
        return Err(Error::invalid(
            "missing_check",
            format_args!("the result {tensor} has a negative size"),
        ));
    }
    if known.try_fold(1i64, |count, &size| count.checked_mul(size.max(1))).is_none() {
        return Err(Error::invalid(
            "overflow",
            format_args!("the size of the result {tensor} overflows 64 bits"),
        ));
    }
    if sizes.len() > MAX_RANK {
        let message =
            format_args!("the result has rank {}, past the limit of {MAX_RANK}", sizes.len());
        return Err(Error::invalid("limit", message));
    }
    Ok(())
}
