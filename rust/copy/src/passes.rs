//! One pass over a tile: a table of equal blocks, each of which is a small transpose.

use crate::kernels::VECTOR;
use crate::simplify::{SOURCE, TARGET};

/// A matrix whose rows are contiguous where it is read, and whose columns are where it is written.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Matrix {
    pub rows: usize,
    pub columns: usize,
    /// The bytes in one element.
    pub width: usize,
    /// From row to row where it is read, and from column to column where it is written.
    pub strides: [isize; 2],
}

/// The blocks that fit in vector registers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    /// As many rows and columns as a vector has elements.
    Square,
    /// All the columns of a narrow matrix that is dense where it is read.
    Tall,
    /// All the rows of a flat matrix that is dense where it is written.
    Wide,
}

#[derive(Debug)]
pub(crate) struct Pass {
    /// None if elements move one at a time.
    pub form: Option<Form>,
    pub block: Matrix,
    /// Where each block is read and written.
    pub offsets: Vec<[isize; 2]>,
}

impl Matrix {
    pub fn bytes(&self) -> usize {
        self.rows * self.columns * self.width
    }

    /// Whether registers can shuffle elements of this width.
    pub fn has_lanes(&self) -> bool {
        self.width < VECTOR && self.width.is_power_of_two()
    }

    /// The block in which registers would move this matrix.
    pub fn form(&self) -> Option<(Form, Matrix)> {
        let Self { rows, columns, width, strides } = *self;
        let lanes = self.has_lanes().then(|| VECTOR / width)?;
        let is_dense =
            |side: usize, count: usize| count > 1 && strides[side] == (count * width) as isize;
        let (form, rows, columns) = match (rows < lanes, columns < lanes) {
            (false, false) => (Form::Square, lanes, lanes),
            (false, true) if is_dense(SOURCE, columns) => (Form::Tall, 2 * lanes, columns),
            (true, false) if is_dense(TARGET, rows) => (Form::Wide, rows, 2 * lanes),
            _ => return None,
        };
        (rows <= self.rows && columns <= self.columns)
            .then_some((form, Self { rows, columns, ..*self }))
    }

    /// The pass that transposes one such matrix at each of `origins`.
    ///
    /// The last block of a row or column overlaps the one before it, so none reaches outside.
    pub fn pass(&self, origins: impl Iterator<Item = [isize; 2]>) -> Pass {
        let (form, block) = self.form().map_or((None, *self), |(form, block)| (Some(form), block));
        let starts = |size: usize, step: usize| {
            (0..size).step_by(step).map(move |at| at.min(size - step) as isize)
        };
        let width = self.width as isize;
        let mut offsets = Vec::new();
        let rows: Vec<isize> = starts(self.rows, block.rows).collect();
        for [read, written] in origins {
            // Two squares, one below the other, fill a wide register for each column.
            for pair in rows.chunks(2) {
                for column in starts(self.columns, block.columns) {
                    offsets.extend(pair.iter().map(|row| {
                        [
                            read + row * self.strides[SOURCE] + column * width,
                            written + column * self.strides[TARGET] + row * width,
                        ]
                    }));
                }
            }
        }
        Pass { form, block, offsets }
    }
}
