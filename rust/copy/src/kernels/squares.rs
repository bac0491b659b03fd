//! Transposes squares whose side is a cache line, so that each line is read once and written whole.

use std::mem::MaybeUninit;

use super::shuffle::{Register, shuffle};
use super::{LINE, Line, Prefetch, Strip, VECTOR, portable};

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

/// Elements that are whole vectors need no shuffle.
#[inline(always)]
unsafe fn vectors<R: Register, const STREAM: bool>(
    Strip { source, rows, columns, .. }: Strip,
    target: *mut u8,
    prefetch: &Prefetch,
) {
    const SIDE: usize = LINE / VECTOR;
    let mut ahead = *prefetch;
    let four = |offsets: &[isize]| [offsets[0], offsets[1], offsets[2], offsets[3]];
    for column in starts(columns.len(), SIDE) {
        let (from, writes) = (source.wrapping_add(column * VECTOR), four(&columns[column..]));
        for row in starts(rows.len(), SIDE) {
            ahead.ask(SIDE);
            let (to, reads) = (target.wrapping_add(row * VECTOR), four(&rows[row..]));
            let at = |row: usize| from.wrapping_offset(reads[row % SIDE]);
            for (index, offset) in writes.into_iter().enumerate() {
                // SAFETY: the square lies within the strip, and the caller vouches for the columns.
                unsafe {
                    let mut line = [R::load([at(0); 2], 0); SIDE];
                    for (register, first) in line.iter_mut().zip((0..SIDE).step_by(R::BLOCKS)) {
                        *register = R::load([at(first), at(first + 1)], (index * VECTOR) as isize);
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
            VECTOR => vectors::<R, STREAM>(strip, target, prefetch),
            _ => portable::strip(strip, target, prefetch),
        }
    }
}

/// Reads the rows in place, as many at a time as fill a register of each column.
#[inline(always)]
unsafe fn to_stage<R: Register, const W: usize, const HALF: usize>(
    Strip { source, rows, columns, .. }: Strip,
    stage: *mut u8,
    prefetch: &Prefetch,
) {
    let (lanes, mut ahead) = (2 * HALF, *prefetch);
    let (height, pitch) = (R::BLOCKS * lanes, columns[1] - columns[0]);
    for row in starts(rows.len(), height) {
        let offsets = &rows[row..][..height];
        let (mut column, last) = (0, columns.len() - lanes);
        loop {
            ahead.ask(HALF);
            // SAFETY: the block lies within the strip, and the caller vouches for the columns.
            unsafe {
                let at = |row: usize| source.wrapping_add(column * W).wrapping_offset(offsets[row]);
                let mut registers = [[R::load([at(0); 2], 0); 2]; HALF];
                for (row, register) in registers.as_flattened_mut().iter_mut().enumerate() {
                    *register = R::load([at(row), at(row + height - lanes)], 0);
                }
                let mut to = stage.offset(columns[0] + column as isize * pitch).add(row * W);
                for register in shuffle::<R, W, HALF, true>(registers, lanes.ilog2()).as_flattened()
                {
                    register.store_whole(to);
                    to = to.wrapping_offset(pitch);
                }
            }
            if column == last {
                break;
            }
            column = last.min(column + lanes);
        }
    }
    ahead.finish();
}

/// # Safety
/// As for `Kernels::stage_strip`, on a CPU that has `R`'s instructions.
#[inline(always)]
pub(super) unsafe fn stage_strip<R: Register>(strip: Strip, stage: *mut u8, prefetch: &Prefetch) {
    assert!(strip.rows.len().min(strip.columns.len()) * strip.width >= LINE);
    // SAFETY: each kernel is for exactly this width, and the strip is a square or more each way.
    unsafe {
        match strip.width {
            1 => to_stage::<R, 1, 8>(strip, stage, prefetch),
            2 => to_stage::<R, 2, 4>(strip, stage, prefetch),
            4 => to_stage::<R, 4, 2>(strip, stage, prefetch),
            8 => to_stage::<R, 8, 1>(strip, stage, prefetch),
            _ => portable::strip(strip, stage, prefetch),
        }
    }
}
