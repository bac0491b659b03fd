//! The unsafe edges: memory that another program owns, as the buffers of the copy engine.

pub mod arrays;
