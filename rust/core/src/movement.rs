//! Where a collective sends the parts of its tensor.

use crate::values::{Int, List};

/// The `movement` of a spec, with its expressions worked out.
pub(crate) struct Movement {
    pub groups: List<List<Int>>,
    pub split: Option<Int>,
    pub concat: Int,
}
