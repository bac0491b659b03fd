//! Transposes rows that lie anywhere, so that each cache line is read once and written whole.

use std::mem::MaybeUninit;

use super::prefetch::request;
use super::shuffle::{Register, shuffle};
use super::{LINE, Line, Prefetch, Runs, Strip, VECTOR, portable};
use crate::tuning::STRETCH;

/// Up to this many rows, in whole squares, are transposed together.
const STACKED_ROWS: usize = 64;

/// Transposes `2 * HALF` columns of as many rows as fill a register. The rows are a line apart.
#[inline(always)]
unsafe fn block<R: Register, const W: usize, const HALF: usize>(
    source: *const u8,
) -> [[R; 2]; HALF] {
    let lanes = 2 * HALF;
    // SAFETY: the caller vouches for the instruction set, and for a vector in each row.
    unsafe {
        let halves = [source, source.add((R::BLOCKS - 1) * lanes * LINE)];
        let mut registers = [[R::load(halves, 0); 2]; HALF];
        for (row, register) in registers.as_flattened_mut().iter_mut().enumerate() {
            *register = R::load(halves, (row * LINE) as isize);
        }
        shuffle::<R, W, HALF, true>(registers, lanes.ilog2())
    }
}

/// Writes a line to each of `2 * HALF` columns, from a vector in each row of a square.
#[inline(always)]
unsafe fn lines<R: Register, const W: usize, const HALF: usize, const STREAM: bool>(
    square: *const u8,
    target: *mut u8,
    columns: &[isize],
) {
    // SAFETY: the blocks make up the square's rows, and their registers a line of each column.
    unsafe {
        let mut blocks = [block::<R, W, HALF>(square); LINE / VECTOR];
        for (index, slot) in blocks[..LINE / VECTOR / R::BLOCKS].iter_mut().enumerate().skip(1) {
            *slot = block::<R, W, HALF>(square.add(index * R::BLOCKS * 2 * HALF * LINE));
        }
        for (column, &offset) in columns.iter().enumerate() {
            let of = |index: usize| blocks[index].as_flattened()[column];
            R::store_line::<STREAM>([of(0), of(1), of(2), of(3)], target.wrapping_offset(offset));
        }
    }
}

/// Where each square of a row or a column starts. The last overlaps the one before it.
#[inline(always)]
fn starts(length: usize, side: usize) -> impl Iterator<Item = usize> {
    (0..length.div_ceil(side)).map(move |index| (index * side).min(length - side))
}

#[inline(always)]
unsafe fn squares<R: Register, const W: usize, const HALF: usize, const STREAM: bool>(
    Strip { source, rows, columns, .. }: Strip,
    target: *mut u8,
    prefetch: &Prefetch,
) {
    let (lanes, side, mut ahead) = (2 * HALF, LINE / W, *prefetch);
    // Rows may all fall in one set of the cache, which would drop each before its last vector is read.
    let mut stack = MaybeUninit::<[Line; STACKED_ROWS]>::uninit();
    let stack = stack.as_mut_ptr().cast::<u8>();
    for column in starts(columns.len(), side) {
        let mut done = 0;
        while done < rows.len() {
            // An odd end is a square that overlaps the one before it.
            let height = ((rows.len() - done) / side * side).clamp(side, STACKED_ROWS);
            let row = done.min(rows.len() - height);
            done += height;
            let (from, to) = (source.wrapping_add(column * W), target.wrapping_add(row * W));
            let stacked = &rows[row..][..height];
            for (first, square) in (0..).step_by(side).zip(stacked.chunks_exact(side)) {
                for (index, &offset) in square.iter().enumerate() {
                    // SAFETY: the row lies within the strip, and is one of at most `STACKED_ROWS`.
                    unsafe {
                        let line = stack.add((first + index) * LINE);
                        line.copy_from_nonoverlapping(from.wrapping_offset(offset), LINE)
                    };
                }
            }
            // Or the optimizer would read the rows in pieces after all.
            std::hint::black_box(stack);
            for (part, offsets) in columns[column..][..side].chunks_exact(lanes).enumerate() {
                // Lines below each other fall in different sets of the cache, as columns may not.
                for first in (0..height).step_by(side) {
                    ahead.ask(HALF);
                    ahead.ask(HALF);
                    // SAFETY: the stack has been filled, and the caller vouches for the columns.
                    unsafe {
                        let square = stack.add(first * LINE + part * VECTOR);
                        lines::<R, W, HALF, STREAM>(square, to.wrapping_add(first * W), offsets)
                    };
                }
            }
        }
    }
    ahead.finish();
}

/// Elements of one or two vectors need no shuffle. A line holds `SIDE` of them.
#[inline(always)]
unsafe fn vectors<R: Register, const SIDE: usize, const STREAM: bool>(
    Strip { source, rows, columns, .. }: Strip,
    target: *mut u8,
    prefetch: &Prefetch,
) {
    let (width, step, mut ahead) = (LINE / SIDE, R::BLOCKS * VECTOR, *prefetch);
    // Rows may collide in the cache, and columns that are written past it may wait for each other.
    let abreast = if STREAM { 1 } else { SIDE };
    for first in starts(columns.len(), abreast) {
        for row in starts(rows.len(), SIDE) {
            ahead.ask(abreast);
            let (reads, to) = (&rows[row..][..SIDE], target.wrapping_add(row * width));
            for (column, &offset) in (first..).zip(&columns[first..][..abreast]) {
                let from = |byte: usize| source.wrapping_add(column * width + byte % width);
                let at = |byte: usize| from(byte).wrapping_offset(reads[byte % LINE / width]);
                // SAFETY: the elements lie within the strip, and the caller vouches for the columns.
                unsafe {
                    let mut line = [R::load([at(0); 2], 0); LINE / VECTOR];
                    for (register, byte) in line.iter_mut().zip((0..LINE).step_by(step)) {
                        *register = R::load([at(byte), at(byte + VECTOR)], 0);
                    }
                    R::store_line::<STREAM>(line, to.wrapping_offset(offset));
                }
            }
        }
    }
    ahead.finish();
}

/// # Safety
/// As for `Kernels::strip` or `Kernels::stream_strip`, on a CPU that has `R`'s instructions.
#[inline(always)]
pub(super) unsafe fn strip<R: Register, const STREAM: bool>(
    strip: Strip,
    target: *mut u8,
    prefetch: &Prefetch,
) {
    assert!(strip.rows.len().min(strip.columns.len()) * strip.width >= LINE);
    // SAFETY: each kernel is for exactly this width, and the strip is a square or more each way.
    unsafe {
        match strip.width {
            1 => squares::<R, 1, 8, STREAM>(strip, target, prefetch),
            2 => squares::<R, 2, 4, STREAM>(strip, target, prefetch),
            4 => squares::<R, 4, 2, STREAM>(strip, target, prefetch),
            8 => squares::<R, 8, 1, STREAM>(strip, target, prefetch),
            16 => vectors::<R, 4, STREAM>(strip, target, prefetch),
            32 if STREAM => vectors::<R, 2, STREAM>(strip, target, prefetch),
            _ => portable::strip(strip, target, prefetch),
        }
    }
}

/// Interleaves `2 * HALF` rows.
#[inline(always)]
unsafe fn zip_rows<R: Register, const W: usize, const HALF: usize>(
    rows: &Runs,
    target: *mut u8,
    mut ahead: Prefetch,
) {
    let row = |index: usize| rows.base.wrapping_offset(rows.offsets[index]);
    let starts: [_; HALF] = std::array::from_fn(|pair| [row(2 * pair), row(2 * pair + 1)]);
    let (starts, last, mut at) = (starts.as_flattened(), rows.bytes - R::BLOCKS * VECTOR, 0);
    // SAFETY: no step starts past `last`, and the caller vouches for the rows and the target.
    unsafe {
        loop {
            ahead.ask(HALF * R::BLOCKS / 2);
            if at % LINE == 0 {
                starts.iter().for_each(|row| request(row.wrapping_add(at + STRETCH)));
            }
            let read = |row: usize| R::load([starts[row], starts[row].add(VECTOR)], at as isize);
            let mut registers = [[read(0); 2]; HALF];
            unrolled!(i < HALF => registers[i] = [read(2 * i), read(2 * i + 1)]);
            let zipped = shuffle::<R, W, HALF, true>(registers, HALF.ilog2() + 1);
            let to = [at, at + VECTOR].map(|at| target.add(at * 2 * HALF));
            unrolled!(i < HALF => R::store_pair(zipped[i], to, (2 * i * VECTOR) as isize));
            if at == last {
                break;
            }
            at = last.min(at + R::BLOCKS * VECTOR);
        }
    }
    ahead.finish();
}

/// # Safety
/// As for `Kernels::interleave`, on a CPU that has `R`'s instructions.
#[inline(always)]
pub(super) unsafe fn interleave<R: Register>(
    rows: &Runs,
    width: usize,
    target: *mut u8,
    ahead: Prefetch,
) {
    assert!(rows.bytes >= LINE);
    // SAFETY: each kernel is for exactly this width and this many rows.
    unsafe {
        match (width, rows.offsets.len()) {
            (1, 8) => zip_rows::<R, 1, 4>(rows, target, ahead),
            (2, 8) => zip_rows::<R, 2, 4>(rows, target, ahead),
            (4, 8) => zip_rows::<R, 4, 4>(rows, target, ahead),
            (8, 4) => zip_rows::<R, 8, 2>(rows, target, ahead),
            _ => portable::interleave(rows, width, target, ahead),
        }
    }
}
