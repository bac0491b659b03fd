//! Keeps the memory of the last large result that was freed, for the next result of that size.
//!
//! The system zeroes each page of new memory when it is first written, which takes longer than the
//! copy. So large results are allocated through NumPy's hook for allocators (NEP 49), by a thin
//! layer over NumPy's own. They own their memory and can be resized, like any other array.
//!
//! NumPy frees an array's memory only once no view or buffer refers to it, so no live array can
//! change. One block is kept at most, and the system takes its pages back if it runs short.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, slice_from_raw_parts_mut};
use std::sync::Mutex;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCapsule;

use crate::pages;

/// The C library reuses smaller blocks by itself.
pub(crate) const LEAST_BYTES: usize = 32 << 20;
const CAPSULE_NAME: &CStr = c"mem_handler";

/// NumPy's `PyDataMemAllocator`. Each function takes `context` first.
#[repr(C)]
struct Allocator {
    context: *mut c_void,
    malloc: unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void,
    calloc: unsafe extern "C" fn(*mut c_void, usize, usize) -> *mut c_void,
    realloc: unsafe extern "C" fn(*mut c_void, *mut c_void, usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void, *mut c_void, usize),
}

/// NumPy's `PyDataMem_Handler`.
#[repr(C)]
struct Handler {
    name: [u8; 127],
    version: u8,
    allocator: Allocator,
}

/// NumPy's table of C functions, as far as the entries that the `numpy` crate leaves out.
#[repr(C)]
struct Table {
    earlier: [*const c_void; 304],
    /// Sets the handler of the current context, and returns the one before.
    set_handler: unsafe extern "C" fn(*mut PyObject) -> *mut PyObject,
    get_handler: unsafe extern "C" fn() -> *mut PyObject,
    default_handler: *const *mut PyObject,
}

// SAFETY: NumPy never changes its table.
unsafe impl Sync for Table {}

/// Memory from NumPy's allocator that no array uses.
struct Block(*mut [u8]);

// SAFETY: nothing else points into a block, and any thread may free it.
unsafe impl Send for Block {}

static KEPT: Mutex<Option<Block>> = Mutex::new(None);

/// Calls `allocate` with the reusing allocator in place of NumPy's default. An allocator that the
/// user has installed, such as one of pinned memory, stays.
///
/// The new array must be written before it is read: until then, the system may zero its pages.
pub(crate) fn with_reuse<T>(py: Python, allocate: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    static HOOK: PyOnceLock<(&Table, Py<PyCapsule>)> = PyOnceLock::new();
    let (table, reusing) = HOOK.get_or_try_init(py, || hook(py))?;
    // SAFETY: the interpreter is attached, and both handlers live for ever. Each call returns a new
    // reference or sets an error.
    unsafe {
        let current = Bound::from_owned_ptr_or_err(py, (table.get_handler)())?;
        if current.as_ptr() != *table.default_handler {
            return allocate();
        }
        let set = |handler| Bound::from_owned_ptr_or_err(py, (table.set_handler)(handler));
        set(reusing.as_ptr())?;
        let allocated = allocate();
        set(current.as_ptr())?;
        allocated
    }
}

/// Finds NumPy's table, and makes the reusing handler, whose context is NumPy's own allocator.
fn hook(py: Python) -> PyResult<(&'static Table, Py<PyCapsule>)> {
    let table = py.import("numpy._core.multiarray")?.getattr("_ARRAY_API")?;
    let table = table.cast_into::<PyCapsule>()?.pointer_checked(None)?.cast::<Table>();
    // SAFETY: the table and the default handler are static, and have these layouts in NumPy 2. The
    // new handler is never freed, since an array may outlive this module.
    unsafe {
        let table = table.as_ref();
        let default =
            Bound::from_borrowed_ptr(py, *table.default_handler).cast_into::<PyCapsule>()?;
        let default = default.pointer_checked(Some(CAPSULE_NAME))?.cast::<Handler>().as_ptr();
        let context = (&raw mut (*default).allocator).cast();
        let allocator = Allocator { context, malloc, calloc, realloc, free };
        let handler = Box::leak(Box::new(Handler { name: [0; 127], version: 1, allocator }));
        handler.name[..6].copy_from_slice(b"xlaops");
        let capsule = PyCapsule::new_with_pointer(py, NonNull::from(handler).cast(), CAPSULE_NAME)?;
        Ok((table, capsule.unbind()))
    }
}

/// Puts `block` in the place of the kept one, and returns the block that is left over.
fn exchange(block: Option<Block>) -> Option<Block> {
    // Never wait: after a fork, the thread that holds the lock may not exist.
    match KEPT.try_lock() {
        Ok(mut kept) => std::mem::replace(&mut kept, block),
        Err(_) => block,
    }
}

unsafe extern "C" fn malloc(context: *mut c_void, bytes: usize) -> *mut c_void {
    // SAFETY: the context is NumPy's allocator, from which every block came.
    unsafe {
        let numpy = &*context.cast::<Allocator>();
        match if bytes >= LEAST_BYTES { exchange(None) } else { None } {
            Some(Block(kept)) if kept.len() == bytes => return kept.cast(),
            Some(Block(kept)) => (numpy.free)(numpy.context, kept.cast(), kept.len()),
            None => {}
        }
        (numpy.malloc)(numpy.context, bytes)
    }
}

unsafe extern "C" fn free(context: *mut c_void, start: *mut c_void, bytes: usize) {
    let freed = slice_from_raw_parts_mut(start.cast::<u8>(), bytes);
    // SAFETY: the context is NumPy's allocator, from which every block came. NumPy has no more use
    // for this one.
    unsafe {
        let numpy = &*context.cast::<Allocator>();
        let is_kept = bytes >= LEAST_BYTES && !start.is_null() && pages::offer_to_the_system(freed);
        let left_over = if is_kept { exchange(Some(Block(freed))) } else { Some(Block(freed)) };
        if let Some(Block(block)) = left_over {
            (numpy.free)(numpy.context, block.cast(), block.len());
        }
    }
}

unsafe extern "C" fn calloc(context: *mut c_void, count: usize, width: usize) -> *mut c_void {
    // SAFETY: the context is NumPy's allocator.
    unsafe {
        let numpy = &*context.cast::<Allocator>();
        (numpy.calloc)(numpy.context, count, width)
    }
}

unsafe extern "C" fn realloc(
    context: *mut c_void,
    start: *mut c_void,
    bytes: usize,
) -> *mut c_void {
    // SAFETY: the context is NumPy's allocator, from which every block came.
    unsafe {
        let numpy = &*context.cast::<Allocator>();
        (numpy.realloc)(numpy.context, start, bytes)
    }
}
