//! The largest inputs that are accepted. `docs/limits.md` lists them for users.

pub const MAX_RANK: usize = 64;
pub const MAX_REPLICAS: usize = 1 << 16;
/// Integers in one argument: enough for a source and a target for every replica.
pub const MAX_INTEGERS: usize = 2 * MAX_REPLICAS;
/// Numbers in a tensor that is given as Python lists.
pub const MAX_LISTED_ELEMENTS: usize = 1 << 24;
/// Tensors in one list.
pub const MAX_OPERANDS: usize = 4096;
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// An equation, a mode or a channel's name.
pub const MAX_TEXT_BYTES: usize = 1024;
