//! What each device does in a program that XLA has partitioned: its collectives, its work, and an
//! estimate of the memory that a TPU would need for it.

mod array;
mod codes;
mod config;
mod dtypes;
mod flows;
mod graph;
mod groups;
mod host;
mod kernels;
mod layouts;
mod memory;
mod merges;
mod places;
mod positions;
mod products;
pub mod proto;
mod random;
mod read;
mod scatters;
pub mod summary;
mod work;

use prost::Message;

pub use crate::groups::Groups;
pub use crate::summary::Summary;

/// Bytes or operations. No sum over a module that we accept overflows it.
pub type Amount = i128;

/// Tells a saved report whether this crate has changed since it was written.
pub const SOURCE_DIGEST: &str = env!("SOURCE_DIGEST");

/// More than any pod has.
pub const MAX_DEVICES: usize = 1 << 20;

/// The bytes are no module, or one with something in it that we would misread.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T> = std::result::Result<T, Error>;

fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error(fault())) }
}

/// Reads a serialized `HloModuleProto` that was partitioned for `devices`.
pub fn summarize(module: &[u8], devices: usize) -> Result<Summary> {
    ensure((1..=MAX_DEVICES).contains(&devices), || format!("no slice has {devices} devices"))?;
    let module = proto::Module::decode(module).map_err(|error| Error(error.to_string()))?;
    let mut graph = read::graph(&module, devices)?;
    let mut gaps = host::mark(&module, &mut graph);
    gaps.extend(random::shard(&mut graph));
    gaps.extend(dtypes::lacking(&graph));
    layouts::mark(&module, &mut graph);
    scatters::recognize(&mut graph);
    merges::merge(&mut graph);
    summary::of(&module, &graph, gaps)
}
