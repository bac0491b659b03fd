//! Transposes a strip with registers of a whole line.
//!
//! A few squares at a time are read into a small *stack*, with their vectors transposed, so each line of
//! the source is read once however the rows fall in the cache. The elements within the vectors are
//! transposed on their way to the target. A column that does not start a line is *turned* in registers.

use super::prefetch::request_odd_ends;
use super::wide::Wide;
use super::{LINE, Line, Prefetch, Strip, VECTOR};

const VECTORS: usize = LINE / VECTOR;

/// The line that starts `n` bytes in picks the bytes of two lines from the `n`th on.
static COUNTING: [u8; 2 * LINE] = {
    let (mut bytes, mut at) = ([0; 2 * LINE], 0);
    while at < 2 * LINE {
        bytes[at] = at as u8;
        at += 1;
    }
    bytes
};

/// What one thread keeps from one strip to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    /// Room for the squares that are read together, and how many those are.
    stack: Vec<Line>,
    squares: usize,
    /// As `Carry`, but the lines lie side by side, which takes the fewest places in the cache.
    held: Vec<Line>,
    ends: Vec<*mut u8>,
    /// The columns take the carries in turn, starting at this one.
    pub first_carry: usize,
}

impl Scratch {
    /// For strips of at most this many rows.
    pub fn new(rows: usize, width: usize, squares: usize, carries: usize) -> Self {
        Self {
            stack: vec![Line::ZERO; squares * VECTORS * pitch(rows, width) / LINE],
            squares,
            held: vec![Line::ZERO; carries],
            ends: vec![std::ptr::null_mut(); carries],
            first_carry: 0,
        }
    }

    /// Asks for the lines that going on at `target` would write in part.
    pub fn prepare_for(&self, carry: usize, target: *mut u8) {
        request_odd_ends(self.ends[carry], target);
    }

    /// # Safety
    /// The target that the held bytes were meant for must still be writable.
    pub unsafe fn flush(&mut self) {
        for (line, end) in self.held.iter().zip(&mut self.ends) {
            let (held, end) = (end.addr() % LINE, std::mem::take(end));
            if held > 0 {
                // SAFETY: the bytes of the line before `end` are a column's.
                unsafe { end.sub(held).copy_from_nonoverlapping(line.0.as_ptr(), held) };
            }
        }
    }
}

/// In the stack, from the columns of one vector to those of the next. An odd number of lines apart, they
/// fall in all sets of the cache.
fn pitch(rows: usize, width: usize) -> usize {
    ((rows.next_multiple_of(LINE / width) / VECTORS) | 1) * LINE
}

/// Reads `bytes` of each row into the stack, with the vectors of each square transposed. The last
/// square of a row or a column overlaps the one before it.
#[inline(always)]
unsafe fn stack_up<R: Wide, const W: usize, const LANES: usize>(
    source: *const u8,
    rows: &[isize],
    bytes: usize,
    mut stack: *mut u8,
    ahead: &mut Prefetch,
) {
    let (side, pitch) = (LINE / W, pitch(rows.len(), W));
    for row in (0..rows.len()).step_by(side) {
        let square = &rows[row.min(rows.len() - side)..][..side];
        for lane in 0..LANES {
            let row = |index: usize| source.wrapping_offset(square[lane + index * LANES]);
            let ([a, b, c, d], mut to, mut at) = ([row(0), row(1), row(2), row(3)], stack, 0);
            // SAFETY: the caller vouches for the rows, and for room in the stack.
            unsafe {
                loop {
                    ahead.ask(VECTORS / 2);
                    let lines = [
                        R::load(a.add(at)),
                        R::load(b.add(at)),
                        R::load(c.add(at)),
                        R::load(d.add(at)),
                    ];
                    for (index, line) in R::transpose_vectors(lines).into_iter().enumerate() {
                        line.store::<false>(to.add(index * pitch));
                    }
                    if at == bytes - LINE {
                        break;
                    }
                    (to, at) = (to.add(VECTORS * pitch), (at + LINE).min(bytes - LINE));
                }
                stack = stack.add(LINE);
            }
        }
    }
}

/// The `LANES` columns of one vector, whose elements have `W` bytes.
#[derive(Clone, Copy)]
struct Group<'a, const W: usize, const LANES: usize> {
    stacked: *const u8,
    /// In each column.
    bytes: usize,
    target: *mut u8,
    columns: &'a [isize; LANES],
}

impl<const W: usize, const LANES: usize> Group<'_, W, LANES> {
    /// A line of each column, from the square with this index.
    #[inline(always)]
    unsafe fn read<R: Wide>(self, index: usize, ahead: &mut Prefetch) -> [R; LANES] {
        ahead.ask(LANES.div_ceil(2));
        // SAFETY: the square is in the stack.
        unsafe {
            let square = self.stacked.add(index * LANES * LINE);
            let mut lines = [R::load(square); LANES];
            unrolled!(i < LANES => lines[i] = R::load(square.add(i * LINE)));
            unrolled!(_round < LANES.ilog2() => {
                let before = lines;
                unrolled!(i < LANES / 2 => {
                    [lines[2 * i], lines[2 * i + 1]] = before[i].zip::<W>(before[i + LANES / 2]);
                });
            });
            lines
        }
    }

    /// The last line of a column overlaps the one before it.
    #[inline(always)]
    unsafe fn write<R: Wide, const STREAM: bool>(self, ahead: &mut Prefetch) {
        let columns = *self.columns;
        for index in 0..self.bytes.div_ceil(LINE) {
            let to = self.target.wrapping_add((index * LINE).min(self.bytes - LINE));
            // SAFETY: the lines lie within the columns.
            unsafe {
                let lines = self.read::<R>(index, ahead);
                unrolled!(i < LANES => lines[i].store::<STREAM>(to.wrapping_offset(columns[i])));
            }
        }
    }

    /// Streams whole lines, and leaves the odd ends to the carries from `carry` on. The first `done`
    /// columns have been written before.
    #[inline(always)]
    unsafe fn turn<R: Wide>(
        self,
        done: usize,
        carry: &mut usize,
        scratch: &mut Scratch,
        ahead: &mut Prefetch,
    ) {
        let (bytes, columns) = (self.bytes, *self.columns);
        let last = (bytes - 1) / LINE;
        let start = |i: usize| self.target.wrapping_offset(columns[i]);
        let shift = |i: usize| start(i).addr() % LINE;
        let line =
            |i: usize, index: usize| start(i).wrapping_sub(shift(i)).wrapping_add(index * LINE);
        let turn = |i: usize| COUNTING[LINE - shift(i)..].as_ptr();
        // SAFETY: each line that is streamed holds only bytes of its column, and of the one that it
        // goes on from. The carry is less than their number.
        unsafe {
            let first = self.read::<R>(0, ahead);
            let mut before = first;
            for index in 1..last {
                let lines = self.read::<R>(index, ahead);
                unrolled!(i < LANES => before[i].pick(lines[i], R::load(turn(i))).store::<true>(line(i, index)));
                before = lines;
            }
            let mut end = first;
            if last > 0 {
                // The last square overlaps the one before it, so its new bytes move to the front.
                let front = R::load(COUNTING.as_ptr().add(bytes.wrapping_neg() % LINE));
                end = self.read::<R>(last, ahead);
                unrolled!(i < LANES => end[i] = end[i].permute(front));
            }
            let (held, ends, count) =
                (scratch.held.as_mut_ptr(), scratch.ends.as_mut_ptr(), scratch.ends.len());
            // First lines come last, since each may go on from the end of the column before.
            unrolled!(i < LANES => if i >= done {
                let (turn, own) = (R::load(turn(i)), u64::MAX << shift(i));
                let (held, ends) = (held.add(*carry).cast::<u8>(), ends.add(*carry));
                let begun = first[i].permute(turn);
                if *ends == start(i) {
                    R::load(held).merge(begun, own).store::<true>(line(i, 0));
                } else {
                    restart(held, *ends, begun, line(i, 0), own);
                }
                let mut rest = end[i].permute(turn);
                if last > 0 {
                    let joined = before[i].pick(end[i], turn);
                    if shift(i) + bytes >= (last + 1) * LINE {
                        joined.store::<true>(line(i, last));
                    } else {
                        rest = joined;
                    }
                }
                rest.store::<false>(held);
                *ends = start(i).add(bytes);
                *carry = if *carry + 1 == count { 0 } else { *carry + 1 };
            });
        }
    }
}

/// Gives up a line that is held as far as `end`, and writes the `own` bytes of another.
#[inline(always)]
unsafe fn restart<R: Wide>(held: *const u8, end: *mut u8, begun: R, line: *mut u8, own: u64) {
    let count = end.addr() % LINE;
    // SAFETY: the bytes before `end` are a column's, and so are the own ones.
    unsafe {
        if count > 0 {
            R::load(held).store_part(end.sub(count), !(u64::MAX << count));
        }
        if own == u64::MAX { begun.store::<true>(line) } else { begun.store_part(line, own) }
    }
}

/// How a strip's columns are written.
pub(super) const CACHED: u8 = 0;
pub(super) const STREAMED: u8 = 1;
pub(super) const TURNED: u8 = 2;

#[inline(always)]
unsafe fn squares<R: Wide, const W: usize, const LANES: usize, const WAY: u8>(
    Strip { source, rows, columns, .. }: Strip,
    target: *mut u8,
    scratch: &mut Scratch,
    prefetch: &Prefetch,
) {
    let (side, mut ahead, mut carry, mut done) = (LINE / W, *prefetch, scratch.first_carry, 0);
    let (stack, pitch, bytes) =
        (scratch.stack.as_mut_ptr().cast::<u8>(), pitch(rows.len(), W), rows.len() * W);
    assert!(WAY != TURNED || carry < scratch.ends.len());
    assert!(scratch.squares > 0 && scratch.squares * VECTORS * pitch <= scratch.stack.len() * LINE);
    while done < columns.len() {
        let (start, end) =
            (done.min(columns.len() - side), columns.len().min(done + scratch.squares * side));
        // SAFETY: these squares lie within the strip, and the stack has room for them.
        unsafe {
            stack_up::<R, W, LANES>(
                source.wrapping_add(start * W),
                rows,
                (end - start) * W,
                stack,
                &mut ahead,
            );
            let mut stacked = stack;
            while done < end {
                // A last square that overlaps has groups, or part of one, that are done.
                let square = done.min(end - side);
                for vector in (done - square) / LANES..VECTORS {
                    let first = square + vector * LANES;
                    let own = &*columns.as_ptr().add(first).cast();
                    let group = Group::<W, LANES> {
                        stacked: stacked.add(vector * pitch),
                        bytes,
                        target,
                        columns: own,
                    };
                    match WAY {
                        CACHED => group.write::<R, false>(&mut ahead),
                        STREAMED => group.write::<R, true>(&mut ahead),
                        _ => group.turn::<R>(done - first, &mut carry, scratch, &mut ahead),
                    }
                    done = first + LANES;
                }
                stacked = stacked.add(VECTORS * pitch);
            }
        }
    }
    ahead.finish();
}

/// # Safety
/// As for `WideKernels::lines`, on a CPU that has `R`'s instructions.
#[inline(always)]
pub(super) unsafe fn lines<R: Wide, const WAY: u8>(
    strip: Strip,
    target: *mut u8,
    scratch: &mut Scratch,
    prefetch: &Prefetch,
) {
    assert!(strip.rows.len().min(strip.columns.len()) * strip.width >= LINE);
    // SAFETY: each kernel is for exactly this width, and the strip is a square or more each way.
    unsafe {
        match strip.width {
            1 => squares::<R, 1, 16, WAY>(strip, target, scratch, prefetch),
            2 => squares::<R, 2, 8, WAY>(strip, target, scratch, prefetch),
            4 => squares::<R, 4, 4, WAY>(strip, target, scratch, prefetch),
            8 => squares::<R, 8, 2, WAY>(strip, target, scratch, prefetch),
            16 => squares::<R, 16, 1, WAY>(strip, target, scratch, prefetch),
            width => unreachable!("elements of {width} bytes do not divide a vector"),
        }
    }
}
