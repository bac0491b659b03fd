//! From XLA's call frame to slices that safe code can use.
//!
//! A pointer that is aligned and not null is trusted to lead to as much as the frame says it does.
//! All else is checked: the sizes of structs, counts, kinds, dtypes, shapes and overlap.

use std::ffi::c_int;
use std::fmt::Display;

use xlaops_core::{Error, Result};

use super::abi;

pub struct Tensor<Bytes> {
    pub dtype: c_int,
    pub width: usize,
    pub shape: Vec<usize>,
    /// In row-major order, and exactly as many as `shape` and `width` make.
    pub bytes: Bytes,
}

pub struct Call<'a> {
    pub operands: Vec<Tensor<&'a [u8]>>,
    pub result: Tensor<&'a mut [u8]>,
    pub attributes: Attributes<'a>,
}

/// By name. A scalar is a list of one.
pub struct Attributes<'a>(Vec<(&'a [u8], &'a [i64])>);

impl Attributes<'_> {
    pub fn list(&self, name: &str) -> Result<&[i64]> {
        let found = self.0.iter().find(|(key, _)| *key == name.as_bytes());
        found.map(|&(_, values)| values).ok_or_else(|| misfit(format!("{name} is missing")))
    }

    pub fn one(&self, name: &str) -> Result<i64> {
        match self.list(name)? {
            &[value] => Ok(value),
            _ => Err(misfit(format!("{name} must be one integer"))),
        }
    }
}

pub(super) fn misfit(message: impl Display) -> Error {
    Error::invalid("custom_call", message)
}

impl<'a> Call<'a> {
    /// # Safety
    /// The frame's pointers must be valid for `'a`, and nothing else may use its result meanwhile.
    pub(super) unsafe fn read(frame: &'a abi::CallFrame) -> Result<Self> {
        // SAFETY: these are the frame's own.
        let (operands, results, attributes) = unsafe {
            (buffers(&frame.operands)?, buffers(&frame.results)?, attributes(&frame.attributes)?)
        };
        let Ok([result]) = <[_; 1]>::try_from(results) else {
            return Err(misfit("there must be one result"));
        };
        let addresses = |bytes: *mut [u8]| bytes.addr()..bytes.addr() + bytes.len();
        let written = addresses(result.bytes);
        let mut read = operands.iter().map(|operand| addresses(operand.bytes));
        if read.any(|read| read.start.max(written.start) < read.end.min(written.end)) {
            return Err(misfit("the result must not overlap an operand"));
        }
        // SAFETY: each is as long as its buffer, and only the result is written, which is apart.
        unsafe {
            let operands =
                operands.into_iter().map(|operand| operand.map(|bytes| &*bytes)).collect();
            Ok(Self { operands, result: result.map(|bytes| &mut *bytes), attributes })
        }
    }

    /// The ids along the first dimension of the first operand, by group, and the size of a group.
    pub(super) fn groups(&self) -> Result<(Vec<usize>, usize)> {
        let (ids, size) = (self.attributes.list("members")?, self.attributes.one("group_size")?);
        let replicas = self.operands.first().and_then(|first| first.shape.first());
        let mut sorted = ids.to_vec();
        sorted.sort_unstable();
        if replicas != Some(&ids.len()) || !sorted.into_iter().eq(0..ids.len() as i64) {
            return Err(misfit("members must list each replica of the operand once"));
        }
        if size < 1 || size > ids.len() as i64 || ids.len() as i64 % size != 0 {
            return Err(misfit(format!("{} replicas make no groups of {size}", ids.len())));
        }
        Ok((ids.iter().map(|&id| id as usize).collect(), size as usize))
    }
}

impl<Bytes> Tensor<Bytes> {
    fn map<T>(self, convert: impl FnOnce(Bytes) -> T) -> Tensor<T> {
        let Self { dtype, width, shape, bytes } = self;
        Tensor { dtype, width, shape, bytes: convert(bytes) }
    }
}

/// A struct that begins with its own size, if that is at least `T`'s.
///
/// # Safety
/// `pointer` must be null, misaligned, or valid for `'a` for as many bytes as it says.
pub(super) unsafe fn sized<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the size is read before anything that lies past it.
    unsafe {
        if *single(pointer.cast::<usize>())? < size_of::<T>() {
            return Err(misfit("a struct of XLA's is shorter than its version says"));
        }
        single(pointer)
    }
}

/// # Safety
/// As for `list`.
unsafe fn single<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    Ok(&unsafe { list(pointer, 1) }?[0])
}

/// # Safety
/// `first` must be null, misaligned, or valid for `'a` for `count` items.
unsafe fn list<'a, T>(first: *const T, count: impl TryInto<usize>) -> Result<&'a [T]> {
    // SAFETY: `extent` gives an aligned pointer that is not null, and a length that fits.
    Ok(unsafe { &*extent(first.cast_mut(), count)? })
}

fn extent<T>(first: *mut T, count: impl TryInto<usize>) -> Result<*mut [T]> {
    let fits = |&count: &usize| {
        let bytes = count.checked_mul(size_of::<T>()).and_then(|bytes| bytes.try_into().ok());
        bytes.is_some_and(|bytes: isize| first.addr().checked_add_signed(bytes).is_some())
    };
    match count.try_into().ok().filter(fits) {
        None => Err(misfit("a length is negative or too large")),
        Some(0) => Ok(std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0)),
        Some(_) if first.is_null() || !first.is_aligned() => {
            Err(misfit("a pointer is null or misaligned"))
        }
        Some(count) => Ok(std::ptr::slice_from_raw_parts_mut(first, count)),
    }
}

/// # Safety
/// As for `Call::read`.
unsafe fn buffers(all: &abi::Buffers) -> Result<Vec<Tensor<*mut [u8]>>> {
    // SAFETY: both lists are as long as `count`.
    let (kinds, items) = unsafe { (list(all.kinds, all.count)?, list(all.items, all.count)?) };
    if kinds.iter().any(|&kind| kind != abi::BUFFER_KIND) {
        return Err(misfit("operands and results must be buffers"));
    }
    let read = |&item: &*const abi::Buffer| {
        // SAFETY: its kind says that it is a buffer, which has `rank` sizes.
        let (buffer, sizes) = unsafe {
            let buffer = sized(item)?;
            (buffer, list(buffer.sizes, buffer.rank)?)
        };
        let dtype = buffer.dtype;
        let width = abi::width(dtype)
            .ok_or_else(|| misfit(format!("XLA's dtype {dtype} is not of whole bytes")))?;
        // Zeros count as ones, so that the product of any of the sizes fits.
        let span = sizes.iter().try_fold(width as isize, |bytes, &size| {
            bytes.checked_mul(isize::try_from(size).ok().filter(|&size| size >= 0)?.max(1))
        });
        let span = span.ok_or_else(|| misfit(format!("no buffer has the shape {sizes:?}")))?;
        let bytes = extent(buffer.data, if sizes.contains(&0) { 0 } else { span })?;
        Ok(Tensor { dtype, width, shape: sizes.iter().map(|&size| size as usize).collect(), bytes })
    };
    items.iter().map(read).collect()
}

/// # Safety
/// As for `Call::read`.
unsafe fn attributes(all: &abi::Attributes) -> Result<Attributes<'_>> {
    // SAFETY: the three lists are as long as `count`, and each item is read as what its kind says.
    unsafe {
        let (kinds, names) = (list(all.kinds, all.count)?, list(all.names, all.count)?);
        let mut found = Vec::new();
        for ((&kind, &name), &item) in kinds.iter().zip(names).zip(list(all.items, all.count)?) {
            let (dtype, first, count) = match kind {
                abi::SCALAR_KIND => single::<abi::Scalar>(item.cast())
                    .map(|scalar| (scalar.dtype, scalar.value, 1))?,
                abi::ARRAY_KIND => single::<abi::Array>(item.cast())
                    .map(|array| (array.dtype, array.values, array.length))?,
                _ => return Err(misfit("attributes must be scalars or arrays")),
            };
            if dtype != abi::INT64 {
                return Err(misfit("attributes must be of dtype int64"));
            }
            let name = single(name)?;
            found.push((list(name.bytes, name.length)?, list(first, count)?));
        }
        Ok(Attributes(found))
    }
}
