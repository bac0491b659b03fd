//! A custom call is either refused with nothing written, or does exactly what the naive copy does.

#![no_main]

#[path = "../../interop/tests/mock/mod.rs"]
mod mock;
#[path = "../../interop/tests/trial/mod.rs"]
mod trial;

use libfuzzer_sys::arbitrary::Unstructured;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|data: &[u8]| {
    let mut input = Unstructured::new(data);
    trial::trial(&mut |limit| input.choose_index(limit).unwrap_or(0));
});
