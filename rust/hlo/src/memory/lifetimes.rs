//! When each temporary is alive, for one order of the steps.
//!
//! A result's buffer is allocated from the start. Until the result is written, and after the last
//! read of an argument that was donated to it, XLA reuses that buffer for one temporary at a time.

use std::cmp::Reverse;
use std::ops::Range;

use super::overlap;
use super::steps::{BufferId, StepId, Steps};
use crate::Amount;
use crate::flows::state::Pairs;

/// Only this many of the largest temporaries may reuse a result's buffer.
const MAX_REUSES: usize = 4096;

/// Positions in the order.
pub type Span = Range<usize>;

/// The temporaries that need buffers of their own.
pub struct Lifetimes {
    spans: Vec<(BufferId, Amount, Span)>,
    length: usize,
}

/// A result's buffer, for a span in which it holds nothing.
struct FreeChunk {
    bytes: Amount,
    span: Span,
}

impl Lifetimes {
    pub fn of(steps: &Steps, order: &[StepId], donations: &Pairs) -> Lifetimes {
        let mut spans = spans(steps, order, donations);
        overlap::lengthen(steps, order, &mut spans);
        let mut free_chunks = Vec::new();
        let mut is_allocated: Vec<_> =
            steps.buffers.iter().map(|each| each.maker.is_none()).collect();
        let ends: Vec<_> = steps.parameters.iter().map(|&buffer| spans[buffer].end).collect();
        for (&root, donation) in steps.roots.iter().zip(donations) {
            let free_from = donation.map_or(0, |argument| ends[argument]);
            // An argument that is returned, or a result that is returned twice, is copied last.
            let is_copied = std::mem::replace(&mut is_allocated[root], true);
            let written = if is_copied { order.len() } else { spans[root].start };
            free_chunks
                .push(FreeChunk { bytes: steps.buffers[root].bytes, span: free_from..written });
            if !is_copied {
                spans[root].end = free_from;
            }
        }
        let own = steps.buffers.iter().zip(spans).enumerate();
        let own = own
            .filter(|(_, (each, span))| each.maker.is_some() && each.bytes > 0 && !span.is_empty());
        let mut spans: Vec<_> = own.map(|(id, (buffer, span))| (id, buffer.bytes, span)).collect();
        spans.sort_by_key(|(_, bytes, span)| (Reverse(*bytes), span.start));
        free_chunks.retain(|each| !each.span.is_empty());
        free_chunks.sort_by_key(|each| each.bytes);
        let mut attempts = 0..MAX_REUSES;
        spans.retain(|(_, bytes, span)| {
            attempts.next().is_none() || !reuse_chunk(&mut free_chunks, *bytes, span)
        });
        Lifetimes { spans, length: order.len() }
    }

    /// The bytes in use at each position.
    pub fn usage(&self) -> Vec<Amount> {
        let mut changes = vec![0; self.length + 1];
        for (_, bytes, span) in &self.spans {
            changes[span.start] += bytes;
            changes[span.end] -= bytes;
        }
        let totals = changes[..self.length].iter().scan(0, |total, change| {
            *total += change;
            Some(*total)
        });
        totals.collect()
    }

    pub fn alive(&self, time: usize) -> impl Iterator<Item = BufferId> {
        self.spans.iter().filter(move |each| each.2.contains(&time)).map(|each| each.0)
    }
}

/// Returns the live range of each buffer: from the step that makes it to its last reader, or to the
/// step before if that reader writes over it.
fn spans(steps: &Steps, order: &[StepId], donations: &Pairs) -> Vec<Span> {
    let mut spans = vec![0..0; steps.buffers.len()];
    for (time, &step) in order.iter().enumerate() {
        steps.steps[step].makes.iter().for_each(|&buffer| spans[buffer] = time..time + 1);
        steps.steps[step].reads.iter().for_each(|&buffer| spans[buffer].end = time + 1);
    }
    let mut may_reuse: Vec<_> = steps.buffers.iter().map(|each| each.maker.is_some()).collect();
    let mut donor = vec![None; steps.buffers.len()];
    for (&root, donation) in steps.roots.iter().zip(donations) {
        donor[root] = donation.map(|argument| steps.parameters[argument]);
        donor[root].iter().for_each(|&buffer| may_reuse[buffer] = true);
    }
    for &root in &steps.roots {
        (spans[root].end, may_reuse[root]) = (order.len(), false);
    }
    let mut has_reused = vec![false; steps.buffers.len()];
    for (time, &step) in order.iter().enumerate() {
        let reuses = &steps.steps[step].reuses;
        let of_donors = reuses.iter().filter(|&&(made, old)| donor[made] == Some(old));
        for &(made, old) in of_donors.chain(reuses) {
            if may_reuse[old] && spans[old].end == time + 1 && !has_reused[made] {
                (spans[old].end, has_reused[made]) = (time, true);
            }
        }
    }
    spans
}

/// Puts a temporary in the smallest free chunk that holds it, and returns whether one does.
/// Of equal chunks it takes the one that was freed last.
fn reuse_chunk(free_chunks: &mut Vec<FreeChunk>, bytes: Amount, span: &Span) -> bool {
    let fitting = free_chunks.partition_point(|each| each.bytes < bytes)..free_chunks.len();
    let covers = |&at: &usize| {
        free_chunks[at].span.start <= span.start && span.end <= free_chunks[at].span.end
    };
    let best = fitting
        .filter(covers)
        .min_by_key(|&at| (free_chunks[at].bytes, Reverse(free_chunks[at].span.start)));
    let Some(at) = best else { return false };
    let FreeChunk { bytes, span: whole } = free_chunks.remove(at);
    let rests = [whole.start..span.start, span.end..whole.end].into_iter();
    free_chunks.splice(
        at..at,
        rests.filter(|rest| !rest.is_empty()).map(|span| FreeChunk { bytes, span }),
    );
    true
}
