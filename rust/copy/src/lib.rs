//! The copy engine. It moves bytes as a [`Plan`] or a list of [`Span`]s says, and knows no op.
//!
//! A plan is checked against the buffers (`plan`) and reduced to the fewest axes (`simplify`). Then
//! `execute` has the `kernels` run it, on the `threads` that the caller chooses, in one of four ways:
//!
//! - `untiled`: as it is, if it is tiny or has long runs and stays in the cache;
//! - `woven`: as a short pattern of lines that repeats, if it has one long loop and registers are wide;
//! - `sweep`: as a `sheet` cut into `bands` or `wide_bands`, and those into `blocks`, if it is a transpose
//!   with sides of a line or more;
//! - `tiled`: cut into cache-sized tiles (`tiling`), each with a `recipe`.

mod bands;
mod batch;
mod blocks;
mod caches;
mod cut;
mod execute;
mod job;
mod kernels;
mod passes;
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

pub use batch::{fill_each, share_each};
pub use execute::{Prepared, copy};
pub use plan::{Axis, Plan, PlanError, Source};
pub use pool::{num_threads, set_max_threads};
pub use spans::{Span, copy_spans};
pub use threads::{Invitation, Threads};
pub use tuning::Tuning;
