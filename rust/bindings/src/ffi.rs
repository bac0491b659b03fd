//! The custom calls that a compiled program can make.

use pyo3::prelude::*;
use xlaops_interop::ffi::{HANDLERS, abi};

/// The name and address of each handler, or none if this version of XLA's FFI is unknown.
#[pyfunction]
pub fn ffi_handlers(major: i32, minor: i32) -> Vec<(&'static str, usize)> {
    let handlers = HANDLERS.iter().filter(|_| abi::is_known_version(major, minor));
    handlers.map(|&(name, handler)| (name, handler as usize)).collect()
}
