//! What generated code may name.

pub(crate) use crate::builtins::*;
pub(crate) use crate::checks::*;
pub(crate) use crate::dtype::{DType, DTypeSet};
pub(crate) use crate::einsum::einsum_shape;
pub(crate) use crate::error::{Result, wrong_kinds};
pub(crate) use crate::generated::messages;
pub(crate) use crate::movement::Movement;
pub(crate) use crate::op::{Argument, Fallback, Kind, Op, Parameter};
pub(crate) use crate::values::Maybe::Known;
pub(crate) use crate::values::*;
