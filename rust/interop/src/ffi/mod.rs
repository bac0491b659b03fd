//! Collectives among replicas that share a CPU device, as custom calls of a compiled program.
//!
//! XLA calls a handler with a frame (`abi`). That is checked (`frame`) and carried out by safe code
//! (`dense`, `ragged`) on XLA's own threads (`workers`).

pub mod abi;
mod dense;
mod frame;
mod ragged;
mod workers;

use std::ffi::{CString, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use xlaops_copy::Threads;

use abi::{CallFrame, Header, Status};
pub use frame::Call;
use frame::sized;
use workers::Workers;

pub type Kernel = fn(Call, Threads) -> xlaops_core::Result<()>;

macro_rules! handler {
    ($name:literal, $kernel:path) => {{
        unsafe extern "C" fn handler(frame: *mut CallFrame) -> Status {
            // SAFETY: XLA calls this with a frame of its own.
            unsafe { serve(frame, $name, $kernel) }
        }
        ($name, handler)
    }};
}

/// By the name of their custom call.
pub const HANDLERS: [(&str, abi::Handler); 3] = [
    handler!("xlaops_all_to_all", dense::all_to_all),
    handler!("xlaops_all_gather", dense::all_gather),
    handler!("xlaops_ragged_all_to_all", ragged::ragged_all_to_all),
];

struct Failure(c_int, String);

impl From<xlaops_core::Error> for Failure {
    fn from(error: xlaops_core::Error) -> Self {
        Self(abi::INVALID_ARGUMENT, error.to_string())
    }
}

/// Answers one call of XLA's. Whatever goes wrong, even a panic, becomes an error of XLA's.
///
/// # Safety
/// `frame` and all that it points to must be valid until this returns.
pub unsafe fn serve(frame: *mut CallFrame, name: &str, kernel: Kernel) -> Status {
    // SAFETY: the caller's promise. Only what all versions share is read.
    let api =
        unsafe { sized::<abi::FrameStart>(frame.cast()).and_then(|start| sized(start.api.cast())) };
    // Only XLA can make an error, so a caller that offers no way to cannot be told of any.
    let Ok(abi::ApiStart { version, create_error: Some(create_error), .. }) = api else {
        return ptr::null_mut();
    };
    // SAFETY: the caller's promise.
    let answer = AssertUnwindSafe(|| unsafe { answer(frame, version, kernel) });
    let Err(Failure(code, message)) = catch_unwind(answer).unwrap_or_else(|_| Err(panicked()))
    else {
        return ptr::null_mut();
    };
    let message = CString::new(format!("{name}: {message}")).unwrap_or_default();
    let header = Header::of::<abi::CreateError>();
    // SAFETY: XLA copies the message.
    unsafe { create_error(&mut abi::CreateError { header, message: message.as_ptr(), code }) }
}

fn panicked() -> Failure {
    Failure(abi::INTERNAL, "the copy panicked, which is a bug in xlaops".into())
}

/// # Safety
/// As for `serve`.
unsafe fn answer(
    frame: *const CallFrame,
    &abi::Version { major, minor, .. }: &abi::Version,
    kernel: Kernel,
) -> Result<(), Failure> {
    if !abi::is_known_version(major, minor) {
        let message = format!("version {major}.{minor} of XLA's FFI is unknown");
        return Err(Failure(abi::FAILED_PRECONDITION, message));
    }
    // SAFETY: the version is known, so the frame is laid out as `abi` says.
    let (call, workers) = unsafe {
        let frame = sized(frame)?;
        let extension = frame.start.header.extension;
        if !extension.is_null() && sized(extension)?.kind == abi::METADATA_EXTENSION {
            return Ok(describe(extension.cast())?);
        }
        if frame.stage != abi::EXECUTE_STAGE {
            return Err(frame::misfit(format!("stage {} is not execution", frame.stage)).into());
        }
        (Call::read(frame)?, Workers::new(sized(frame.start.api)?, frame.context))
    };
    crate::pages::ask_for_huge_pages(call.result.bytes);
    let invite = &|invitation| workers.invite(invitation);
    kernel(call, Threads::Lent { helpers: workers.helpers(), invite })?;
    if workers.any_panicked() { Err(panicked()) } else { Ok(()) }
}

/// Tells XLA, which asks when a handler is registered, what version it was written for.
///
/// # Safety
/// As for `serve`.
unsafe fn describe(extension: *const abi::MetadataExtension) -> xlaops_core::Result<()> {
    let (major, minor) = (abi::MAJOR_VERSION, *abi::MINOR_VERSIONS.start());
    // SAFETY: both structs are checked to be whole, and XLA gives the second to be written.
    unsafe {
        let metadata = sized(extension)?.metadata;
        sized(metadata)?;
        (*metadata).version = abi::Version { header: Header::of::<abi::Version>(), major, minor };
    }
    Ok(())
}
