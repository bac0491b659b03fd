//! Why a call was refused.

use std::fmt::Display;

const MAX_MESSAGE_CHARS: usize = 500;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An argument breaks the rule with this id.
    #[error("{message}")]
    InvalidArgument { constraint: &'static str, message: String },
    /// A function attribute failed. Its error is the caller's own, so it travels untouched.
    #[error(transparent)]
    Function(Box<dyn std::error::Error + Send + Sync>),
    /// The copy engine refused a plan: the buffers are not what was checked.
    #[error(transparent)]
    Copy(#[from] xlaops_copy::PlanError),
    /// A list that grows with the input could not be allocated.
    #[error("out of memory for the list of what to copy")]
    Memory(#[from] std::collections::TryReserveError),
}

impl Error {
    #[cold]
    pub fn invalid(constraint: &'static str, message: impl Display) -> Self {
        let message = shorten(&message.to_string(), MAX_MESSAGE_CHARS);
        Self::InvalidArgument { constraint, message }
    }
}

pub fn wrong_kinds() -> Error {
    Error::invalid("arguments", "the arguments are not of the kinds that the op's parameters list")
}

/// `text` with its middle cut out if it has more than `limit` characters.
pub fn shorten(text: &str, limit: usize) -> String {
    let length = text.chars().count();
    if length <= limit {
        return text.to_owned();
    }
    let (head, tail) = (text.chars().take(limit / 2), text.chars().skip(length - limit / 2));
    head.chain(" ... ".chars()).chain(tail).collect()
}
