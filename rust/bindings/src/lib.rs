//! `xlaops._native`: Python values in, core's types out. No rule of any op lives here.

mod call;
mod convert;
mod errors;
mod ffi;
mod hlo;
mod host;
mod spec;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::call::{Call, einsum_labels, infer, prepare, set_tracer};
    #[pymodule_export]
    use crate::errors::{InvalidArgumentError, refusal};
    #[pymodule_export]
    use crate::ffi::ffi_handlers;
    #[pymodule_export]
    use crate::hlo::summarize_module;
    #[pymodule_export]
    use crate::host::ragged::{check_offsets, ragged_all_to_all};
    #[pymodule_export]
    use crate::host::{all_gather, all_to_all, num_threads, set_max_threads};
    #[pymodule_export]
    use crate::host::{reshard::reshard, transpose::transpose};
    #[pymodule_export]
    use crate::spec::TensorSpec;

    #[pymodule_export]
    const MAX_RANK: usize = xlaops_core::limits::MAX_RANK;
    #[pymodule_export]
    const MAX_REPLICAS: usize = xlaops_core::limits::MAX_REPLICAS;
    #[pymodule_export]
    const HLO_SOURCE_DIGEST: &str = xlaops_hlo::SOURCE_DIGEST;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
