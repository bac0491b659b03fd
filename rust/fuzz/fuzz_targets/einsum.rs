//! Any equation is refused, or labels every dimension. Hiding a size never contradicts the result.

#![no_main]

use libfuzzer_sys::fuzz_target;
use xlaops_core::einsum::Equation;
use xlaops_core::{Known, Text, Unknown, list};

fuzz_target!(|input: (Vec<u8>, Vec<u8>, &str)| {
    let (a, b, text) = input;
    let text = Text(text.to_owned().into());
    let Ok(equation) = Equation::parse(&text) else { return };
    let size = |byte: &u8| Known(i64::from(byte % 4));
    let exact = [&a, &b].map(|bytes| list(bytes.iter().map(size)));
    let Ok(result) = equation.result_shape(exact.each_ref()) else { return };
    let labels = equation.labels([a.len(), b.len()]).unwrap();
    assert_eq!(labels.map(|each| each.len()), [a.len(), b.len(), result.items().len()]);
    assert!(result.items().iter().all(|size| size.known().is_some()));

    let vague = [&a, &b].map(|bytes| match bytes.first() {
        Some(240..) => Unknown,
        _ => list(bytes.iter().map(|byte| if *byte >= 128 { Unknown } else { size(byte) })),
    });
    if let Known(sizes) = equation.result_shape(vague.each_ref()).unwrap() {
        assert_eq!(sizes.len(), result.items().len());
        assert!(
            sizes
                .iter()
                .zip(result.items())
                .all(|(vague, exact)| *vague == Unknown || vague == exact)
        );
    }
});
