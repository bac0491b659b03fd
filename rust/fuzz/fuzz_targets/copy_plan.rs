//! A plan is either refused with nothing written, or does exactly what the naive copy does.
//!
//! The buffers are no larger than the plan needs, so AddressSanitizer sees any stray access.

#![no_main]

#[path = "../../copy/tests/reference/mod.rs"]
mod reference;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use xlaops_copy::{Axis, Plan, Source, Span, Threads, Tuning, copy, copy_spans};

const MAX_BYTES: usize = 1 << 16;

fn shuffled(count: usize, input: &mut Unstructured) -> Result<Vec<usize>> {
    let mut order: Vec<usize> = (0..count).collect();
    for last in (1..count).rev() {
        order.swap(last, last - input.int_in_range(0..=last)?);
    }
    Ok(order)
}

/// Strides for an array of these sizes in any order of dimensions, and the bytes that it spans.
fn layout(sizes: &[usize], width: usize, input: &mut Unstructured) -> Result<(Vec<isize>, usize)> {
    let (mut strides, mut span) = (vec![0; sizes.len()], width);
    for d in shuffled(sizes.len(), input)? {
        let stride = span + *input.choose(&[0, 0, 0, 0, 0, 0, 1, 16])?;
        strides[d] = stride as isize;
        span += stride * (sizes[d] - 1);
    }
    Ok((strides, span))
}

fn tuning(input: &mut Unstructured) -> Result<Tuning> {
    Ok(Tuning {
        simd: !input.ratio(1, 5)?,
        wide: input.arbitrary()?,
        untiled_runs: *input.choose(&[0, 0, 1, 512])?,
        tile_bytes: *input.choose(&[32 << 10, 4096, 700, 64, 1])?,
        thread_bytes: *input.choose(&[usize::MAX, 4096])?,
        stream_bytes: *input.choose(&[0, usize::MAX])?,
    })
}

fn check_plan(input: &mut Unstructured) -> Result<()> {
    let width = *input.choose(&[1, 1, 2, 4, 8, 3, 6, 12, 16, 40, 64, 200, 700])?;
    let (group_size, groups) = (input.int_in_range(1..=17)?, input.int_in_range(1..=3)?);
    let mut sizes = vec![group_size * groups, group_size];
    for _ in 0..input.int_in_range(0..=3)? {
        let room = (MAX_BYTES / width / sizes.iter().product::<usize>()).clamp(1, 300);
        sizes.push(input.int_in_range(1..=room)?);
    }
    let (mut reads, source_len) = layout(&sizes, width, input)?;
    let (mut writes, target_len) = layout(&sizes, width, input)?;
    writes.swap(0, 1);
    let mut origin = 0;
    for (stride, size) in reads.iter_mut().zip(&sizes) {
        match input.int_in_range(0..=15)? {
            14 => *stride = 0,
            15 => (origin, *stride) = (origin + *stride as usize * (size - 1), -*stride),
            _ => {}
        }
    }
    let members =
        if input.arbitrary()? { shuffled(sizes[0], input)? } else { (0..sizes[0]).collect() };
    sizes[0] = group_size;
    let mut axes: Vec<Axis> = (0..sizes.len())
        .map(|d| Axis { size: sizes[d], source_stride: reads[d], target_stride: writes[d] })
        .collect();
    let (tuning, shift) = (tuning(input)?, input.int_in_range(0..=63)?);

    let is_damaged = input.int_in_range(0..=7)? == 7;
    if is_damaged {
        let axis = &mut axes[input.choose_index(sizes.len())?];
        let change = *input.choose(&[1, -1, 64, -64, isize::MAX, isize::MIN])?;
        match input.int_in_range(0..=2)? {
            0 => axis.size = axis.size.wrapping_add_signed(change),
            1 => axis.source_stride = axis.source_stride.wrapping_add(change),
            _ => axis.target_stride = axis.target_stride.wrapping_add(change),
        }
    }
    let plan = Plan {
        width,
        sender: axes[0],
        receiver: axes[1],
        block: axes[2..].into(),
        members: members.into(),
    };
    let bytes = pattern(source_len);
    let source = Source { bytes: &bytes, origin };
    let (mut target, mut expected) = (vec![0; shift + target_len], vec![0; shift + target_len]);
    match copy(&plan, source, &mut target[shift..], &tuning, Threads::Pool) {
        Ok(()) if plan.block.iter().any(|axis| axis.size == 0) => {}
        Ok(()) => reference::copy_naively(&plan, source, &mut expected[shift..]),
        Err(error) => assert!(is_damaged, "{error}: {plan:?}"),
    }
    assert!(target == expected, "{plan:?} {tuning:?}");
    Ok(())
}

fn check_spans(input: &mut Unstructured) -> Result<()> {
    let (bytes, tuning) = (pattern(4096), tuning(input)?);
    let (mut spans, mut expected) = (Vec::new(), Vec::new());
    for _ in 0..input.int_in_range(0..=12)? {
        expected.resize(expected.len() + *input.choose(&[0, 0, 1, 70])?, 0);
        let source = &bytes[input.int_in_range(0..=bytes.len())?..];
        spans.push(Span { source, target_offset: expected.len() });
        expected.extend(source);
    }
    let mut target = vec![0; expected.len()];
    assert_eq!(copy_spans(&spans, &mut target, &tuning, Threads::Pool), Ok(()));
    assert!(target == expected);
    Ok(())
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index.wrapping_mul(0x9E37_79B9) >> 24) as u8 | 1).collect()
}

fuzz_target!(|data: &[u8]| {
    let mut input = Unstructured::new(data);
    let _ = if input.int_in_range(0..=7) == Ok(7) {
        check_spans(&mut input)
    } else {
        check_plan(&mut input)
    };
});
