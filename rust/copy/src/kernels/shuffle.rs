//! Transposes in registers, for elements of 1, 2, 4 and 8 bytes and matrices of any size.
//!
//! Read `n` registers as one array. Zipping the first half with the second is a perfect shuffle:
//! it moves element `p` to `2p mod (length - 1)`. Transposing a matrix of `r` rows moves `p` to
//! `rp mod (length - 1)`. So `k` rounds of zips transpose `2^k` rows of any number of columns, and
//! `k` rounds of unzips transpose any number of rows of `2^k` columns.

use super::{LINE, Prefetch, VECTOR, portable};
use crate::transposes::Transpose;

/// A register of `BLOCKS` vectors, each of which works on a block of its own.
pub(super) trait Register: Copy {
    const BLOCKS: usize;
    unsafe fn load(sources: [*const u8; 2], offset: usize) -> Self;
    unsafe fn store(self, targets: [*mut u8; 2], offset: usize);
    /// Interleaves elements of `W` bytes.
    unsafe fn zip<const W: usize>(self, other: Self) -> [Self; 2];
    /// The inverse of `zip`.
    unsafe fn unzip<const W: usize>(self, other: Self) -> [Self; 2];
}

/// Repeats `$body` for `$index` in `0..$count`, with no loop left for the optimizer to keep.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:expr) => {
        unrolled!(@each $index, $count, $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14)
    };
    (@each $index:ident, $count:expr, $body:expr; $($value:literal)*) => {
        $(if const { $value < $count } {
            let $index: usize = $value;
            $body;
        })*
    };
}

/// Shuffles `2 * HALF` registers, zipping or unzipping `rounds` times.
#[inline(always)]
unsafe fn shuffle<R: Register, const W: usize, const HALF: usize, const ZIP: bool>(
    mut registers: [[R; 2]; HALF],
    rounds: u32,
) -> [[R; 2]; HALF] {
    for _ in 0..rounds {
        let before = registers;
        let (flat, after) = (before.as_flattened(), registers.as_flattened_mut());
        // SAFETY: the caller vouches for the instruction set.
        unsafe {
            unrolled!(i < HALF => if ZIP {
                [after[2 * i], after[2 * i + 1]] = flat[i].zip::<W>(flat[i + HALF]);
            } else {
                [after[i], after[i + HALF]] = flat[2 * i].unzip::<W>(flat[2 * i + 1]);
            });
        }
    }
    registers
}

/// The part of a matrix that one shuffle transposes.
trait Block {
    const ROWS: usize;
    const COLUMNS: usize;
    /// `strides` are the bytes from row to row in the source and in the target.
    unsafe fn transpose<R: Register>(
        sources: [*const u8; 2],
        targets: [*mut u8; 2],
        strides: [usize; 2],
    );
}

/// As many rows and columns as a vector has elements, which is `2 * HALF`.
struct Square<const W: usize, const HALF: usize>;
/// All `N` columns of a narrow matrix.
struct Tall<const W: usize, const N: usize>;
/// All `N` rows of a flat matrix.
struct Wide<const W: usize, const N: usize>;

/// Loads, shuffles and stores `2 * $half` registers. Register `2 * $i + $j` has the offsets given.
macro_rules! move_block {
    ($sources:ident, $targets:ident, $half:ident, $zip:literal, $length:expr, |$i:ident, $j:ident| $from:expr, $to:expr) => {{
        let mut registers = [[R::load($sources, 0); 2]; $half];
        unrolled!($i < $half => for $j in 0..2 {
            registers[$i][$j] = R::load($sources, $from);
        });
        let registers = shuffle::<R, W, $half, $zip>(registers, $length.ilog2());
        unrolled!($i < $half => for $j in 0..2 {
            registers[$i][$j].store($targets, $to);
        });
    }};
}

impl<const W: usize, const HALF: usize> Block for Square<W, HALF> {
    const ROWS: usize = 2 * HALF;
    const COLUMNS: usize = 2 * HALF;

    #[inline(always)]
    unsafe fn transpose<R: Register>(
        sources: [*const u8; 2],
        targets: [*mut u8; 2],
        strides: [usize; 2],
    ) {
        // SAFETY: each register is one row of the caller's block.
        unsafe {
            move_block!(
                sources,
                targets,
                HALF,
                true,
                Self::ROWS,
                |i, j| (2 * i + j) * strides[0],
                (2 * i + j) * strides[1]
            )
        }
    }
}

impl<const W: usize, const N: usize> Block for Tall<W, N> {
    const ROWS: usize = 2 * VECTOR / W;
    const COLUMNS: usize = N;

    #[inline(always)]
    unsafe fn transpose<R: Register>(
        sources: [*const u8; 2],
        targets: [*mut u8; 2],
        strides: [usize; 2],
    ) {
        // SAFETY: the block is contiguous in the source, and two registers a row in the target.
        unsafe {
            move_block!(
                sources,
                targets,
                N,
                true,
                Self::ROWS,
                |i, j| (2 * i + j) * VECTOR,
                i * strides[1] + j * VECTOR
            )
        }
    }
}

impl<const W: usize, const N: usize> Block for Wide<W, N> {
    const ROWS: usize = N;
    const COLUMNS: usize = 2 * VECTOR / W;

    #[inline(always)]
    unsafe fn transpose<R: Register>(
        sources: [*const u8; 2],
        targets: [*mut u8; 2],
        strides: [usize; 2],
    ) {
        // SAFETY: the block is two registers a row in the source, and contiguous in the target.
        unsafe {
            move_block!(
                sources,
                targets,
                N,
                false,
                Self::COLUMNS,
                |i, j| i * strides[0] + j * VECTOR,
                (2 * i + j) * VECTOR
            )
        }
    }
}

/// Covers each matrix with blocks. The last block of a row or column overlaps the one before it.
#[inline(always)]
unsafe fn cover<R: Register, B: Block>(
    step: Transpose,
    source: *const u8,
    target: *mut u8,
    prefetch: &mut Prefetch,
) -> bool {
    let Transpose { count, rows, columns, width } = step;
    let (Some(last_row), Some(last_column)) =
        (rows.checked_sub(B::ROWS), columns.checked_sub(B::COLUMNS))
    else {
        return false;
    };
    let strides = [columns * width, rows * width];
    // The inner loop runs along the longer side.
    let down = (last_row, B::ROWS, [strides[0], width]);
    let across = (last_column, B::COLUMNS, [width, strides[1]]);
    let ((inner_last, inner_step, inner), (outer_last, outer_step, outer)) =
        if rows >= columns { (down, across) } else { (across, down) };
    let mut ahead = *prefetch;
    for matrix in (0..count).map(|index| index * rows * strides[0]) {
        for line in (0..outer_last + outer_step).step_by(outer_step).map(|at| at.min(outer_last)) {
            for first in (0..inner_last + inner_step).step_by(inner_step * R::BLOCKS) {
                let starts = [first.min(inner_last), inner_last.min(first + inner_step)];
                let offsets =
                    |side: usize| starts.map(|at| matrix + line * outer[side] + at * inner[side]);
                ahead.lines((B::ROWS * B::COLUMNS * width * R::BLOCKS).div_ceil(2 * LINE));
                // SAFETY: both blocks start at or before the last row and column that fit.
                unsafe {
                    B::transpose::<R>(
                        offsets(0).map(|at| source.add(at)),
                        offsets(1).map(|at| target.add(at)),
                        strides,
                    );
                }
            }
        }
    }
    *prefetch = ahead;
    true
}

/// # Safety
/// As for `Kernels::transpose`, on a CPU that has `R`'s instructions.
#[inline(always)]
pub(super) unsafe fn transpose<R: Register>(
    step: Transpose,
    source: *const u8,
    target: *mut u8,
    prefetch: &mut Prefetch,
) {
    macro_rules! by_shape {
        ($width:literal, $half:literal; $($short:literal)*) => {
            match (step.rows, step.columns) {
                $((rows, $short) if rows >= $short => cover::<R, Tall<$width, $short>>(step, source, target, prefetch),)*
                $(($short, _) => cover::<R, Wide<$width, $short>>(step, source, target, prefetch),)*
                _ => cover::<R, Square<$width, $half>>(step, source, target, prefetch),
            }
        };
    }
    // SAFETY: each block is for this width, and a narrow or flat one for exactly this shape.
    unsafe {
        let done = match step.width {
            1 => by_shape!(1, 8; 2 3 4 5 6 7 8 9 10 11 12 13 14 15),
            2 => by_shape!(2, 4; 2 3 4 5 6 7),
            4 => by_shape!(4, 2; 2 3),
            8 => by_shape!(8, 1;),
            _ => false,
        };
        if !done {
            portable::transpose(step, source, target, prefetch);
        }
    }
}
