//! The unsafe edges: memory that another program owns, as the buffers of the copy engine.

#[cfg(feature = "arrays")]
pub mod arrays;
pub mod ffi;
mod pages;
#[cfg(feature = "arrays")]
mod reuse;
