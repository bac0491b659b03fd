//! The part of XLA's C interface that the handlers use, as `xla/ffi/api/c_api.h` lays it out.
//!
//! XLA only appends to these structs, and each begins with its own size, so a prefix is enough.

use std::ffi::{c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::ptr;

pub const MAJOR_VERSION: c_int = 0;
/// Minor versions have moved fields before, so one is listed only once its header has been read.
pub const MINOR_VERSIONS: RangeInclusive<c_int> = 3..=6;

pub const METADATA_EXTENSION: c_int = 1;
pub const EXECUTE_STAGE: c_int = 3;
pub const BUFFER_KIND: c_int = 1;
pub const ARRAY_KIND: c_int = 1;
pub const SCALAR_KIND: c_int = 3;
pub const INVALID_ARGUMENT: c_int = 3;
pub const FAILED_PRECONDITION: c_int = 9;
pub const INTERNAL: c_int = 13;
pub const INT32: c_int = 4;
pub const INT64: c_int = 5;

pub fn is_known_version(major: c_int, minor: c_int) -> bool {
    major == MAJOR_VERSION && MINOR_VERSIONS.contains(&minor)
}

/// The bytes in one element, unless the dtype is unknown or has several elements in a byte.
pub fn width(dtype: c_int) -> Option<usize> {
    match dtype {
        1 | 2 | 6 | 19 | 20 | 23..=25 | 28 | 29 | 33 => Some(1),
        3 | 7 | 10 | 16 => Some(2),
        INT32 | 8 | 11 => Some(4),
        INT64 | 9 | 12 | 15 => Some(8),
        18 => Some(16),
        _ => None,
    }
}

/// An error that XLA has made, or null. Whoever is given one destroys it.
pub type Status = *mut c_void;
pub type Handler = unsafe extern "C" fn(*mut CallFrame) -> Status;
pub type Task = unsafe extern "C" fn(*mut c_void);
pub type Entry<T> = Option<unsafe extern "C" fn(*mut T) -> Status>;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Header {
    pub size: usize,
    pub extension: *mut Extension,
}

impl Header {
    pub const fn of<T>() -> Self {
        Self { size: size_of::<T>(), extension: ptr::null_mut() }
    }
}

#[repr(C)]
pub struct Extension {
    pub size: usize,
    pub kind: c_int,
    pub next: *mut Extension,
}

#[repr(C)]
pub struct MetadataExtension {
    pub base: Extension,
    pub metadata: *mut Metadata,
}

/// The fields that follow start as zero, which says that a handler has no traits and no state.
#[repr(C)]
pub struct Metadata {
    pub size: usize,
    pub version: Version,
}

#[repr(C)]
pub struct Version {
    pub header: Header,
    pub major: c_int,
    pub minor: c_int,
}

/// What every version of `Api` begins with.
#[repr(C)]
pub struct ApiStart {
    pub header: Header,
    pub version: Version,
    pub internal: *const c_void,
    pub create_error: Entry<CreateError>,
}

#[repr(C)]
pub struct Api {
    pub start: ApiStart,
    pub read_error: *const c_void,
    pub destroy_error: Option<unsafe extern "C" fn(*mut DestroyError)>,
    pub unused: [*const c_void; 8],
    pub schedule: Entry<Schedule>,
    pub count_threads: Entry<CountThreads>,
}

#[repr(C)]
pub struct CreateError {
    pub header: Header,
    pub message: *const c_char,
    pub code: c_int,
}

#[repr(C)]
pub struct DestroyError {
    pub header: Header,
    pub error: Status,
}

#[repr(C)]
pub struct Schedule {
    pub header: Header,
    pub context: *mut c_void,
    pub task: Task,
    pub data: *mut c_void,
}

#[repr(C)]
pub struct CountThreads {
    pub header: Header,
    pub context: *mut c_void,
    pub count: *mut i64,
}

/// What every version of `CallFrame` begins with.
#[repr(C)]
pub struct FrameStart {
    pub header: Header,
    pub api: *const Api,
}

#[repr(C)]
pub struct CallFrame {
    pub start: FrameStart,
    pub context: *mut c_void,
    pub stage: c_int,
    pub operands: Buffers,
    pub results: Buffers,
    pub attributes: Attributes,
}

#[repr(C)]
pub struct Buffers {
    pub header: Header,
    pub count: i64,
    pub kinds: *const c_int,
    pub items: *const *const Buffer,
}

#[repr(C)]
pub struct Buffer {
    pub header: Header,
    pub dtype: c_int,
    pub data: *mut u8,
    pub rank: i64,
    pub sizes: *const i64,
}

#[repr(C)]
pub struct Attributes {
    pub header: Header,
    pub count: i64,
    pub kinds: *const c_int,
    pub names: *const *const Name,
    pub items: *const *const c_void,
}

#[repr(C)]
pub struct Name {
    pub bytes: *const u8,
    pub length: usize,
}

#[repr(C)]
pub struct Scalar {
    pub dtype: c_int,
    pub value: *const i64,
}

#[repr(C)]
pub struct Array {
    pub dtype: c_int,
    pub length: usize,
    pub values: *const i64,
}
