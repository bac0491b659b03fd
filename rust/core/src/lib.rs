//! XLA's shape rules, without a compiler.
//!
//! ```
//! use xlaops_core::{Argument, DType, Known, Tensor, Unknown, find_op, list};
//!
//! let a = Tensor::new(DType::Float32, list([Unknown, Known(3)]));
//! let results = find_op("XlaSort").unwrap().infer(&[Argument::Tensor(a)], Unknown)?;
//! assert_eq!(results[0].to_string(), "float32[?, 3]");
//! # Ok::<(), xlaops_core::Error>(())
//! ```

mod builtins;
mod checks;
mod dtype;
pub mod einsum;
mod error;
mod generated;
pub mod limits;
mod message;
mod movement;
mod op;
mod prelude;
pub mod ragged;
pub mod reshard;
mod shuffle;
mod values;

pub use dtype::{DType, Family};
pub use error::{Error, Result, shorten};
pub use generated::{OPS, find_op, messages};
pub use message::{Field, Message, Schema};
pub use op::{Argument, Fallback, Function, Kind, Op, Parameter};
pub use shuffle::{Layout, Shuffle};
pub use values::Maybe::{Known, Unknown};
pub use values::{Int, IntArray, Items, List, Maybe, Tensor, Tensors, Text, list};
