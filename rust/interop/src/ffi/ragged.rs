//! The ragged all-to-all.
//!
//! Wrong offsets give wrong rows and no error, as they do in XLA's form of it. So each slice is cut
//! down to what lies within both buffers and is not written already.

#![forbid(unsafe_code)]

use xlaops_copy::{Span, Threads, Tuning, copy_spans};
use xlaops_core::Result;

use super::abi::INT32;
use super::frame::{Call, Tensor, misfit};

/// Rows of the operand, and the row of the result where they start. Both count over all replicas.
struct Arrival {
    to: usize,
    from: usize,
    rows: usize,
}

/// Rows that nothing lands on come from `background`. It starts again whenever it ends, so one
/// that is the same throughout need not be as large as the result.
pub fn ragged_all_to_all(call: Call, threads: Threads) -> Result<()> {
    let Call { operands, result, .. } = &call;
    let [operand, background, vectors @ ..] = &operands[..] else {
        return Err(misfit("there must be six operands"));
    };
    let vectors = vectors.try_into().map_err(|_| misfit("there must be six operands"))?;
    let (members, size) = call.groups()?;
    let row = operand.shape.get(2..).ok_or_else(|| misfit("the operand must have rows"))?;
    let is_alike = |dtype, shape: &[usize]| dtype == operand.dtype && shape.get(2..) == Some(row);
    if !is_alike(result.dtype, &result.shape) || !is_alike(background.dtype, &background.shape) {
        return Err(misfit("the operand, the background and the result must have the same rows"));
    }
    if result.shape[0] != members.len() || background.bytes.is_empty() {
        return Err(misfit("the result must hold every replica, and the background some rows"));
    }
    let row_bytes = operand.width * row.iter().product::<usize>();
    let arrivals = arrivals(vectors, &members, size, operand.shape[1], result.shape[1])?;

    let (mut spans, mut written) = (Vec::new(), 0);
    spans
        .try_reserve_exact(2 * arrivals.len() + result.bytes.len() / background.bytes.len() + 1)?;
    let end = Arrival { to: result.bytes.len() / row_bytes, from: 0, rows: 0 };
    for Arrival { to, from, rows } in arrivals.into_iter().chain([end]) {
        while written < to * row_bytes {
            let rest = &background.bytes[written % background.bytes.len()..];
            let source = &rest[..rest.len().min(to * row_bytes - written)];
            spans.push(Span { source, target_offset: written });
            written += source.len();
        }
        let arriving = &operand.bytes[from * row_bytes..][..rows * row_bytes];
        if let Some(source @ [_, ..]) = arriving.get(written - to * row_bytes..) {
            spans.push(Span { source, target_offset: written });
            written += source.len();
        }
    }
    Ok(copy_spans(&spans, call.result.bytes, Tuning::native(), threads)?)
}

/// The slices that are not empty, in the order of the result.
fn arrivals(
    vectors: &[Tensor<&[u8]>; 4],
    members: &[usize],
    size: usize,
    operand_rows: usize,
    result_rows: usize,
) -> Result<Vec<Arrival>> {
    let slices = vectors[0].shape.last().copied().unwrap_or(0);
    let fits =
        |vector: &Tensor<_>| vector.dtype == INT32 && vector.shape == [members.len(), slices];
    if !vectors.iter().all(fits) || !slices.is_multiple_of(size) {
        return Err(misfit("the offsets and sizes must be int32, with slices for each member"));
    }
    let [input_offsets, _, output_offsets, recv_sizes] = vectors.each_ref().map(|vector| {
        let (numbers, _) = vector.bytes.as_chunks();
        move |replica: usize, slice: usize| {
            usize::try_from(i32::from_ne_bytes(numbers[replica * slices + slice])).ok()
        }
    });
    let per_member = slices / size;
    let arrival = |group: &[usize], position: usize, slice: usize| {
        let (sender, receiver) = (group[slice / per_member], group[position]);
        let rows = recv_sizes(receiver, slice).filter(|&rows| rows > 0)?;
        let partner = position * per_member + slice % per_member;
        let (from, to) = (input_offsets(sender, partner)?, output_offsets(sender, partner)?);
        let rows = rows.min(operand_rows.checked_sub(from)?).min(result_rows.checked_sub(to)?);
        Some(Arrival { to: receiver * result_rows + to, from: sender * operand_rows + from, rows })
    };
    let mut found = Vec::new();
    for group in members.chunks(size) {
        for position in 0..size {
            found.try_reserve(slices)?;
            found.extend((0..slices).filter_map(|slice| arrival(group, position, slice)));
        }
    }
    found.sort_unstable_by_key(|arrival| arrival.to);
    Ok(found)
}
