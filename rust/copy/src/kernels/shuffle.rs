//! Transposes in registers, for elements of 1, 2, 4 and 8 bytes and matrices of any size.
//!
//! Read `n` registers as one array. Zipping the first half with the second is a perfect shuffle:
//! it moves element `p` to `2p mod (length - 1)`. Transposing a matrix of `r` rows moves `p` to
//! `rp mod (length - 1)`. So `k` rounds of zips transpose `2^k` rows of any number of columns, and
//! `k` rounds of unzips transpose any number of rows of `2^k` columns.

use super::{LINE, Prefetch, VECTOR, portable};
use crate::passes::{Form, Matrix, Pass};
use crate::simplify::{SOURCE, TARGET};

/// A register of `BLOCKS` vectors, each of which works on a block of its own.
pub(super) trait Register: Copy {
    const BLOCKS: usize;
    unsafe fn load(sources: [*const u8; 2], offset: isize) -> Self;
    unsafe fn store(self, targets: [*mut u8; 2], offset: isize);
    /// Stores its vectors side by side.
    unsafe fn store_whole(self, target: *mut u8);
    /// Stores each block's vectors of two registers side by side.
    unsafe fn store_pair(registers: [Self; 2], targets: [*mut u8; 2], offset: isize);
    /// Stores as many of `registers` as fill a line. To `STREAM` past the cache, it must be aligned.
    unsafe fn store_line<const STREAM: bool>(registers: [Self; LINE / VECTOR], target: *mut u8);
    /// Interleaves elements of `W` bytes.
    unsafe fn zip<const W: usize>(self, other: Self) -> [Self; 2];
    /// The inverse of `zip`.
    unsafe fn unzip<const W: usize>(self, other: Self) -> [Self; 2];
}

/// Shuffles `2 * HALF` registers, zipping or unzipping `rounds` times.
#[inline(always)]
pub(super) unsafe fn shuffle<R: Register, const W: usize, const HALF: usize, const ZIP: bool>(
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
    const WIDTH: usize;
    /// `strides` are the bytes from row to row in the source and in the target.
    unsafe fn transpose<R: Register>(
        sources: [*const u8; 2],
        targets: [*mut u8; 2],
        strides: [isize; 2],
    );
}

// One for each `Form`. A square has `2 * HALF` rows, and `N` is the short side of the others.
struct Square<const W: usize, const HALF: usize>;
struct Tall<const W: usize, const N: usize>;
struct Wide<const W: usize, const N: usize>;

/// Loads `2 * HALF` registers. `offset` is given the number of each.
#[inline(always)]
unsafe fn load<R: Register, const HALF: usize>(
    sources: [*const u8; 2],
    offset: impl Fn(usize) -> isize,
) -> [[R; 2]; HALF] {
    // SAFETY: the caller vouches for a vector at each offset.
    unsafe {
        let mut registers = [[R::load(sources, 0); 2]; HALF];
        unrolled!(i < HALF => for (j, register) in registers[i].iter_mut().enumerate() {
            *register = R::load(sources, offset(2 * i + j));
        });
        registers
    }
}

/// Transposes a dense matrix by zips or by unzips, whichever its sides allow and takes fewer steps.
#[inline(always)]
unsafe fn transposed<R: Register, const W: usize, const HALF: usize>(
    registers: [[R; 2]; HALF],
    rows: usize,
    columns: usize,
) -> [[R; 2]; HALF] {
    // An unzip takes two instructions for each that a zip does.
    let zips_cost_less = rows.is_power_of_two() && rows <= columns * columns;
    // SAFETY: the caller vouches for the instruction set.
    unsafe {
        if zips_cost_less || !columns.is_power_of_two() {
            shuffle::<R, W, HALF, true>(registers, rows.ilog2())
        } else {
            shuffle::<R, W, HALF, false>(registers, columns.ilog2())
        }
    }
}

impl<const W: usize, const HALF: usize> Block for Square<W, HALF> {
    const ROWS: usize = 2 * HALF;
    const COLUMNS: usize = 2 * HALF;
    const WIDTH: usize = W;

    #[inline(always)]
    unsafe fn transpose<R: Register>(
        sources: [*const u8; 2],
        targets: [*mut u8; 2],
        strides: [isize; 2],
    ) {
        // SAFETY: each register is one row of the caller's block.
        unsafe {
            let rows = load::<R, HALF>(sources, |row| row as isize * strides[0]);
            let columns = transposed::<R, W, HALF>(rows, Self::ROWS, Self::COLUMNS);
            let offset = |column: usize| column as isize * strides[1];
            if targets[1] == targets[0].add(VECTOR) {
                unrolled!(i < HALF => for (j, column) in columns[i].iter().enumerate() {
                    column.store_whole(targets[0].offset(offset(2 * i + j)));
                });
            } else {
                unrolled!(i < HALF => for (j, column) in columns[i].iter().enumerate() {
                    column.store(targets, offset(2 * i + j));
                });
            }
        }
    }
}

impl<const W: usize, const N: usize> Block for Tall<W, N> {
    const ROWS: usize = 2 * VECTOR / W;
    const COLUMNS: usize = N;
    const WIDTH: usize = W;

    #[inline(always)]
    unsafe fn transpose<R: Register>(
        sources: [*const u8; 2],
        targets: [*mut u8; 2],
        strides: [isize; 2],
    ) {
        // SAFETY: the block is contiguous in the source, and two registers a row in the target.
        unsafe {
            let dense = load::<R, N>(sources, |index| (index * VECTOR) as isize);
            let columns = transposed::<R, W, N>(dense, Self::ROWS, N);
            unrolled!(i < N => R::store_pair(columns[i], targets, i as isize * strides[1]));
        }
    }
}

impl<const W: usize, const N: usize> Block for Wide<W, N> {
    const ROWS: usize = N;
    const COLUMNS: usize = 2 * VECTOR / W;
    const WIDTH: usize = W;

    #[inline(always)]
    unsafe fn transpose<R: Register>(
        sources: [*const u8; 2],
        targets: [*mut u8; 2],
        strides: [isize; 2],
    ) {
        // SAFETY: the block is two registers a row in the source, and contiguous in the target.
        unsafe {
            let offset = |index| (index / 2) as isize * strides[0] + (index % 2 * VECTOR) as isize;
            let dense = transposed::<R, W, N>(load::<R, N>(sources, offset), N, Self::COLUMNS);
            unrolled!(i < N => R::store_pair(dense[i], targets, (2 * i * VECTOR) as isize));
        }
    }
}

/// Moves the pass's blocks, as many at a time as a register holds.
#[inline(always)]
unsafe fn move_blocks<R: Register, B: Block>(
    pass: &Pass,
    source: *const u8,
    target: *mut u8,
    prefetch: &Prefetch,
) {
    let Matrix { rows, columns, width, strides } = pass.block;
    debug_assert_eq!((rows, columns, width), (B::ROWS, B::COLUMNS, B::WIDTH));
    let mut ahead = *prefetch;
    let lines = (2 * B::ROWS * B::COLUMNS * B::WIDTH).div_ceil(LINE);
    let (pairs, odd) = pass.offsets.as_chunks::<2>();
    // An odd block at the end is moved twice.
    let last = odd.first().map(|&block| [block; 2]);
    for pairs in [pairs, last.as_slice()] {
        for &[first, second] in pairs {
            if lines == 1 {
                ahead.ask(1)
            } else {
                ahead.ask_for(lines * LINE)
            }
            // SAFETY: the caller vouches for every block of the pass.
            unsafe {
                let sources = [source.offset(first[SOURCE]), source.offset(second[SOURCE])];
                let targets = [target.offset(first[TARGET]), target.offset(second[TARGET])];
                B::transpose::<R>(sources, targets, strides);
                if R::BLOCKS == 1 {
                    B::transpose::<R>([sources[1]; 2], [targets[1]; 2], strides);
                }
            }
        }
    }
    ahead.finish();
}

/// # Safety
/// As for `Kernels::transpose`, on a CPU that has `R`'s instructions.
#[inline(always)]
pub(super) unsafe fn transpose<R: Register>(
    pass: &Pass,
    source: *const u8,
    target: *mut u8,
    prefetch: &Prefetch,
) {
    macro_rules! by_form {
        ($($width:literal: $half:literal, [$($short:literal)*];)*) => {
            match (pass.block.width, pass.form, pass.block.rows, pass.block.columns) {
                $(
                    ($width, Some(Form::Square), _, _) => move_blocks::<R, Square<$width, $half>>(pass, source, target, prefetch),
                    $(
                        ($width, Some(Form::Tall), _, $short) => move_blocks::<R, Tall<$width, $short>>(pass, source, target, prefetch),
                        ($width, Some(Form::Wide), $short, _) => move_blocks::<R, Wide<$width, $short>>(pass, source, target, prefetch),
                    )*
                )*
                _ => portable::transpose(pass, source, target, prefetch),
            }
        };
    }
    // SAFETY: each kernel is for exactly this width and this shape of block.
    unsafe {
        by_form! {
            1: 8, [2 3 4 5 6 7 8 9 10 11 12 13 14 15];
            2: 4, [2 3 4 5 6 7];
            4: 2, [2 3];
            8: 1, [];
        }
    }
}
