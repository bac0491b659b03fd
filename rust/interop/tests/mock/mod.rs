//! Stands in for XLA: it lays out a call frame, makes errors, and runs tasks.

use std::cell::RefCell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::thread::JoinHandle;

use xlaops_interop::ffi::abi::{self, Header, Status};

#[derive(Clone, Debug)]
pub struct Tensor {
    pub dtype: c_int,
    pub shape: Vec<i64>,
    /// No larger than it must be, so that AddressSanitizer sees any stray access.
    pub bytes: Box<[u8]>,
}

/// All that XLA allows its pool to do with a task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pool {
    AtOnce,
    OnAThread,
    AfterTheCall,
    Refuses,
    Absent,
}

pub const POOLS: [Pool; 5] =
    [Pool::AtOnce, Pool::OnAThread, Pool::AfterTheCall, Pool::Refuses, Pool::Absent];

pub struct Call {
    /// The operands, then the result.
    pub tensors: Vec<Tensor>,
    pub attributes: Vec<(&'static str, Vec<i64>)>,
    pub pool: Pool,
}

/// What a test may change before the handler sees it.
pub struct Parts<'a> {
    pub frame: &'a mut abi::CallFrame,
    pub api: &'a mut abi::Api,
    pub buffers: &'a mut [abi::Buffer],
    pub arrays: &'a mut [abi::Array],
}

pub type Refusal = (c_int, String);

struct Context {
    pool: Pool,
    threads: RefCell<Vec<JoinHandle<()>>>,
    postponed: RefCell<Vec<Box<dyn FnOnce()>>>,
}

impl Call {
    pub fn run(
        &mut self,
        handler: abi::Handler,
        change: impl FnOnce(Parts),
    ) -> Result<(), Refusal> {
        let context = Context { pool: self.pool, threads: vec![].into(), postponed: vec![].into() };
        let buffer = |tensor: &mut Tensor| abi::Buffer {
            header: Header::of::<abi::Buffer>(),
            dtype: tensor.dtype,
            data: tensor.bytes.as_mut_ptr(),
            rank: tensor.shape.len() as i64,
            sizes: tensor.shape.as_ptr(),
        };
        let mut buffers: Vec<_> = self.tensors.iter_mut().map(buffer).collect();
        let (names, mut arrays): (Vec<_>, Vec<_>) = (self.attributes.iter())
            .map(|(name, values)| {
                let name = abi::Name { bytes: name.as_ptr(), length: name.len() };
                let (length, values) = (values.len(), values.as_ptr());
                (name, abi::Array { dtype: abi::INT64, length, values })
            })
            .unzip();
        let (to_buffers, to_names, to_arrays) =
            (pointers(&buffers), pointers(&names), pointers(&arrays));
        let buffer_kinds = vec![abi::BUFFER_KIND; buffers.len()];
        let array_kinds = vec![abi::ARRAY_KIND; arrays.len()];
        let list = |items: &[*const abi::Buffer]| abi::Buffers {
            header: Header::of::<abi::Buffers>(),
            count: items.len() as i64,
            kinds: buffer_kinds.as_ptr(),
            items: items.as_ptr(),
        };
        let (operands, results) = to_buffers.split_at(buffers.len().saturating_sub(1));
        let mut api = api();
        let mut frame = abi::CallFrame {
            start: abi::FrameStart { header: Header::of::<abi::CallFrame>(), api: &raw const api },
            context: (&raw const context).cast_mut().cast(),
            stage: abi::EXECUTE_STAGE,
            operands: list(operands),
            results: list(results),
            attributes: abi::Attributes {
                header: Header::of::<abi::Attributes>(),
                count: arrays.len() as i64,
                kinds: array_kinds.as_ptr(),
                names: to_names.as_ptr(),
                items: to_arrays.as_ptr().cast(),
            },
        };
        change(Parts {
            frame: &mut frame,
            api: &mut api,
            buffers: &mut buffers,
            arrays: &mut arrays,
        });
        // SAFETY: all that the frame points to lives until this function ends.
        let status = unsafe { handler(&raw mut frame) };
        context.postponed.take().into_iter().for_each(|task| task());
        context.threads.take().into_iter().for_each(|thread| thread.join().unwrap());
        // SAFETY: only `error` makes a status.
        if status.is_null() { Ok(()) } else { Err(*unsafe { Box::from_raw(status.cast()) }) }
    }
}

fn pointers<T>(items: &[T]) -> Vec<*const T> {
    items.iter().map(ptr::from_ref).collect()
}

fn api() -> abi::Api {
    let (header, minor) = (Header::of::<abi::Version>(), *abi::MINOR_VERSIONS.end());
    abi::Api {
        start: abi::ApiStart {
            header: Header::of::<abi::Api>(),
            version: abi::Version { header, major: abi::MAJOR_VERSION, minor },
            internal: ptr::null(),
            create_error: Some(create_error),
        },
        read_error: ptr::null(),
        destroy_error: Some(destroy_error),
        unused: [ptr::null(); 8],
        schedule: Some(schedule),
        count_threads: Some(count_threads),
    }
}

fn error(code: c_int, message: &str) -> Status {
    Box::into_raw(Box::<Refusal>::new((code, message.into()))).cast()
}

unsafe extern "C" fn create_error(request: *mut abi::CreateError) -> Status {
    // SAFETY: a handler passes a whole request, whose message ends in a zero.
    unsafe { error((*request).code, CStr::from_ptr((*request).message).to_str().unwrap()) }
}

unsafe extern "C" fn destroy_error(request: *mut abi::DestroyError) {
    // SAFETY: only `error` makes a status, and a handler destroys it once.
    drop(unsafe { Box::from_raw((*request).error.cast::<Refusal>()) });
}

unsafe extern "C" fn count_threads(request: *mut abi::CountThreads) -> Status {
    // SAFETY: a handler passes its frame's context, and a place for the count.
    unsafe {
        if (*(*request).context.cast::<Context>()).pool == Pool::Absent {
            return error(abi::INTERNAL, "no pool");
        }
        *(*request).count = 4;
    }
    ptr::null_mut()
}

unsafe extern "C" fn schedule(request: *mut abi::Schedule) -> Status {
    // SAFETY: a handler passes its frame's context.
    let (request, context) = unsafe { (&*request, &*(*request).context.cast::<Context>()) };
    let (task, data) = (request.task, request.data.expose_provenance());
    // SAFETY: a task may be run once, on any thread.
    let run = move || unsafe { task(ptr::with_exposed_provenance_mut::<c_void>(data)) };
    match context.pool {
        Pool::AtOnce => run(),
        Pool::OnAThread => context.threads.borrow_mut().push(std::thread::spawn(run)),
        Pool::AfterTheCall => context.postponed.borrow_mut().push(Box::new(run)),
        Pool::Refuses | Pool::Absent => return error(abi::INTERNAL, "no pool"),
    }
    ptr::null_mut()
}
