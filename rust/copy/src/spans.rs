//! Copies that follow no pattern: a list of byte strings and where each goes.

use std::ops::Range;

use crate::job::Buffers;
use crate::kernels::{Carry, Columns, Kernels, LINE, Prefetch, Runs, list_lines};
use crate::plan::PlanError;
use crate::threads::{Threads, share};
use crate::tuning::{TILES_PER_PIECE, Tuning};

#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    pub source: &'a [u8],
    pub target_offset: usize,
}

impl Span<'_> {
    fn end(&self) -> usize {
        self.target_offset.saturating_add(self.source.len())
    }
}

/// Copies `spans`, which must be in the target's order. If they are refused, nothing is written.
pub fn copy_spans(
    spans: &[Span],
    target: &mut [u8],
    tuning: &Tuning,
    threads: Threads,
) -> Result<(), PlanError> {
    if spans.windows(2).any(|pair| pair[0].end() > pair[1].target_offset) {
        return Err(PlanError::WriteTwice);
    }
    if spans.last().is_some_and(|last| last.end() > target.len()) {
        return Err(PlanError::WriteOutside);
    }
    let bytes = spans.iter().map(|span| span.source.len()).sum();
    let kernels = Kernels::choose(tuning);
    let stream = bytes >= tuning.stream_bytes;
    let piece = (tuning.tile_bytes * TILES_PER_PIECE).max(1);
    let buffers = &Buffers { source: std::ptr::null(), target: target.as_mut_ptr() };

    let step = (tuning.tile_bytes / 4).max(1);
    let mut lines = Vec::new();
    if stream {
        list_lines(&[0], step, 1, true, &mut lines);
    }
    let parts_in = |pieces: Range<usize>| {
        let (start, end) = (pieces.start * piece, pieces.end * piece);
        let first = spans.partition_point(|span| span.end() <= start);
        spans[first..].iter().take_while(move |span| span.target_offset < end).flat_map(
            move |span| {
                let from = span.target_offset.max(start);
                let mine = &span.source
                    [from - span.target_offset..span.end().min(end) - span.target_offset];
                let runs = |part| Runs { readable: span.source, ..Runs::of(part) };
                mine.chunks(step).map(runs).zip((from..).step_by(step))
            },
        )
    };

    share(target.len().div_ceil(piece), bytes, tuning, threads, |claims| {
        let (mut parts, mut carry) = (claims.flat_map(parts_in).peekable(), Carry::EMPTY);
        // SAFETY: each part lies within the target, and within this thread's pieces of it.
        unsafe {
            while let Some((part, offset)) = parts.next() {
                let prefetch = parts.peek().map_or(Prefetch::NONE, |(next, _)| {
                    let lines = &lines[..lines.len().min(next.bytes.div_ceil(LINE) + 1)];
                    Prefetch::new(next.base, lines)
                });
                let write =
                    if stream && part.bytes >= LINE { kernels.stream } else { kernels.gather };
                write(&part, Columns::one(buffers.target.add(offset), &mut carry), &prefetch);
            }
            carry.flush();
        }
        (kernels.fence)();
    });
    Ok(())
}
