//! The copy engine. It moves bytes as a [`Plan`] or a list of [`Span`]s says, and knows no op.
//!
//! A plan is checked against the buffers (`plan`) and reduced to the fewest loops (`simplify`). Then
//! `execute` chooses its [`Route`] by the thresholds in `tuning`, and the `kernels` run it on the
//! `threads` that the caller chooses.

mod bands;
mod batch;
mod blocks;
mod caches;
mod cut;
mod execute;
mod job;
mod kernels;
mod passes;
mod pile;
mod plan;
mod pool;
mod recipe;
mod sheet;
mod simplify;
mod spans;
mod sweep;
mod threads;
mod tiled;
mod tiling;
mod transposes;
mod tuning;
mod untiled;
mod wide_bands;
mod woven;

pub use bands::Writes;
pub use batch::{fill_each, share_each};
pub use execute::{Prepared, Route, copy};
pub use plan::{Axis, Plan, PlanError, Source};
pub use pool::{num_threads, set_max_threads};
pub use spans::{Span, copy_spans};
pub use threads::{Invitation, Threads};
pub use tuning::Tuning;
