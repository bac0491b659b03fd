//! The handlers against a stand-in for XLA, which can do what the real one will not.

mod mock;
mod trial;

use std::collections::HashMap;
use std::ptr;

use mock::{Call, Pool, Tensor};
use trial::{Outcome, trial};
use xlaops_copy::Threads;
use xlaops_interop::ffi::abi::{self, Header};
use xlaops_interop::ffi::{HANDLERS, serve};

fn gather_of_two_bytes() -> Call {
    let input = Tensor { dtype: 6, shape: vec![2, 1], bytes: [1, 2].into() };
    let result = Tensor { dtype: 6, shape: vec![2, 2], bytes: [0; 4].into() };
    let attributes =
        vec![("members", vec![0, 1]), ("group_size", vec![2]), ("concat_dimension", vec![0])];
    Call { tensors: vec![input, result], attributes, pool: Pool::AtOnce }
}

#[test]
fn a_call_is_right_or_refused_with_nothing_written() {
    let mut outcomes = HashMap::new();
    for seed in 0..800 {
        let mut random = fastrand::Rng::with_seed(seed);
        *outcomes.entry(trial(&mut |limit| random.usize(..limit))).or_insert(0) += 1;
    }
    assert!(outcomes[&Outcome::Right] > 400 && outcomes[&Outcome::Refused] > 150, "{outcomes:?}");
}

#[test]
fn only_known_versions_are_served() {
    for (major, minor, is_known) in [(0, 3, true), (0, 6, true), (0, 2, false), (1, 3, false)] {
        let mut call = gather_of_two_bytes();
        let outcome = call.run(HANDLERS[1].1, |parts| {
            (parts.api.start.version.major, parts.api.start.version.minor) = (major, minor);
        });
        let message = format!("xlaops_all_gather: version {major}.{minor} of XLA's FFI is unknown");
        assert_eq!(outcome, is_known.then_some(()).ok_or((abi::FAILED_PRECONDITION, message)));
        assert_eq!(*call.tensors[1].bytes, if is_known { [1, 2, 1, 2] } else { [0; 4] });
    }
}

#[test]
fn a_question_about_the_version_is_answered_and_nothing_runs() {
    let version = abi::Version { header: Header::of::<abi::Version>(), major: -1, minor: -1 };
    let mut metadata = abi::Metadata { size: size_of::<abi::Metadata>(), version };
    let (size, kind) = (size_of::<abi::MetadataExtension>(), abi::METADATA_EXTENSION);
    let base = abi::Extension { size, kind, next: ptr::null_mut() };
    let mut question = abi::MetadataExtension { base, metadata: &raw mut metadata };
    let mut call = gather_of_two_bytes();
    let asked = call.run(HANDLERS[1].1, |parts| {
        parts.frame.start.header.extension = (&raw mut question).cast();
    });
    assert_eq!((asked, metadata.version.major, metadata.version.minor), (Ok(()), 0, 3));
    assert_eq!(*call.tensors[1].bytes, [0; 4]);
}

#[test]
fn a_result_that_overlaps_an_operand_is_refused() {
    let overlap =
        |parts: mock::Parts| parts.buffers[0].data = parts.buffers[1].data.wrapping_add(2);
    let (_, message) = gather_of_two_bytes().run(HANDLERS[1].1, overlap).unwrap_err();
    assert!(message.contains("must not overlap"), "{message}");
}

#[test]
fn a_panic_on_any_thread_becomes_an_error() {
    unsafe extern "C" fn in_the_handler(frame: *mut abi::CallFrame) -> abi::Status {
        // SAFETY: the mock's frame is whole.
        unsafe { serve(frame, "test", |_, _| panic!("on purpose")) }
    }
    unsafe extern "C" fn in_a_helper(frame: *mut abi::CallFrame) -> abi::Status {
        fn kernel(_: xlaops_interop::ffi::Call, threads: Threads) -> xlaops_core::Result<()> {
            let Threads::Lent { invite, .. } = threads else { return Ok(()) };
            let (sender, begun) = std::sync::mpsc::channel::<()>();
            invite(Box::new(move || {
                drop(sender);
                panic!("on purpose");
            }));
            assert!(begun.recv().is_err());
            Ok(())
        }
        // SAFETY: the mock's frame is whole.
        unsafe { serve(frame, "test", kernel) }
    }
    for handler in [in_the_handler as abi::Handler, in_a_helper] {
        let mut call = Call { pool: Pool::OnAThread, ..gather_of_two_bytes() };
        assert_eq!(call.run(handler, |_| ()).unwrap_err().0, abi::INTERNAL);
    }
}
