//! The copy engine. It moves bytes as a [`Plan`] or a list of [`Span`]s says, and knows no op.
//!
//! A plan is checked against the buffers (`plan`), reduced to the fewest axes (`simplify`), cut
//! into cache-sized tiles (`tiling`), each with a `recipe`, and run (`execute`) by the `kernels` on
//! the `threads` that the caller chooses.

mod batch;
mod execute;
mod kernels;
mod passes;
mod plan;
mod pool;
mod recipe;
mod simplify;
mod spans;
mod threads;
mod tiling;
mod transposes;
mod tuning;
mod untiled;

pub use batch::fill_each;
pub use execute::copy;
pub use plan::{Axis, Plan, PlanError, Source};
pub use pool::{num_threads, set_max_threads};
pub use spans::{Span, copy_spans};
pub use threads::{Invitation, Threads};
pub use tuning::Tuning;
