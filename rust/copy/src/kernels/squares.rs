//! Transposes squares whose side is a cache line, so that each line is read once and written whole.

use std::mem::MaybeUninit;

use super::prefetch::request;
use super::shuffle::{Register, shuffle};
use super::{Ahead, LINE, Line, Strip, VECTOR, portable};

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
        for (index, each) in blocks[..LINE / VECTOR / R::BLOCKS].iter_mut().enumerate().skip(1) {
            *each = block::<R, W, HALF>(square.add(index * R::BLOCKS * 2 * HALF * LINE));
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

/// Asks for the line in which each of these rows of the later strip's square ends.
#[inline(always)]
fn fetch(ahead: Option<Ahead>, first: usize, count: usize, byte: usize) {
    if let Some(Ahead { source, rows }) = ahead
        && let Some(rows) = rows.get(first..first + count)
    {
        let last = source.wrapping_add(byte + LINE - 1);
        rows.iter().for_each(|&row| request(last.wrapping_offset(row)));
    }
}

#[inline(always)]
unsafe fn squares<R: Register, const W: usize, const HALF: usize, const STREAM: bool>(
    Strip { source, rows, columns, .. }: Strip,
    target: *mut u8,
    ahead: Option<Ahead>,
) {
    let (lanes, side) = (2 * HALF, LINE / W);
    // Rows may all fall in one set of the cache, which would drop each before its last vector is read.
    let mut square = MaybeUninit::<[Line; LINE]>::uninit();
    let square = square.as_mut_ptr().cast::<u8>();
    for column in starts(columns.len(), side) {
        for row in starts(rows.len(), side) {
            let (from, to) = (source.wrapping_add(column * W), target.wrapping_add(row * W));
            for (index, &offset) in rows[row..][..side].iter().enumerate() {
                // SAFETY: the square lies within the strip, and has at most `LINE` rows.
                unsafe {
                    square
                        .add(index * LINE)
                        .copy_from_nonoverlapping(from.wrapping_offset(offset), LINE)
                };
            }
            // Or the optimizer would read the rows in pieces after all.
            std::hint::black_box(square);
            for (part, offsets) in columns[column..][..side].chunks_exact(lanes).enumerate() {
                // A few at a time, since a burst of requests is slower.
                fetch(ahead, row + part * lanes, lanes, column * W);
                // SAFETY: the square has been filled, and the caller vouches for the columns.
                unsafe { lines::<R, W, HALF, STREAM>(square.add(part * VECTOR), to, offsets) };
            }
        }
    }
}

/// Elements that are whole vectors need no shuffle.
#[inline(always)]
unsafe fn vectors<R: Register, const STREAM: bool>(
    Strip { source, rows, columns, .. }: Strip,
    target: *mut u8,
    ahead: Option<Ahead>,
) {
    const SIDE: usize = LINE / VECTOR;
    let four = |offsets: &[isize]| [offsets[0], offsets[1], offsets[2], offsets[3]];
    for column in starts(columns.len(), SIDE) {
        let (from, writes) = (source.wrapping_add(column * VECTOR), four(&columns[column..]));
        for row in starts(rows.len(), SIDE) {
            fetch(ahead, row, SIDE, column * VECTOR);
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
}

/// # Safety
/// As for `Kernels::strip` or `Kernels::stream_strip`, on a CPU that has `R`'s instructions.
#[inline(always)]
pub(super) unsafe fn strip<R: Register, const STREAM: bool>(
    strip: Strip,
    target: *mut u8,
    ahead: Option<Ahead>,
) {
    assert!(strip.rows.len().min(strip.columns.len()) * strip.width >= LINE);
    // SAFETY: each kernel is for exactly this width, and the strip is a square or more each way.
    unsafe {
        match strip.width {
            1 => squares::<R, 1, 8, STREAM>(strip, target, ahead),
            2 => squares::<R, 2, 4, STREAM>(strip, target, ahead),
            4 => squares::<R, 4, 2, STREAM>(strip, target, ahead),
            8 => squares::<R, 8, 1, STREAM>(strip, target, ahead),
            VECTOR => vectors::<R, STREAM>(strip, target, ahead),
            _ => portable::strip(strip, target, ahead),
        }
    }
}
