//! An array's type, and the room that it takes on a TPU.

use std::fmt;

use crate::{Amount, Error, Result, ensure, proto};

pub const TUPLE: i32 = 13;
const MAX_RANK: usize = 64;
const MAX_ELEMENTS: Amount = 1 << 64;
const LANES: Amount = 128;
const SUBLANES: Amount = 8;

/// XLA's number for each element type, its name and its bits.
#[rustfmt::skip]
const DTYPES: &[(i32, &str, u8)] = &[
    (11, "f32", 32), (16, "bf16", 16), (4, "s32", 32), (1, "pred", 8), (8, "u32", 32),
    (2, "s8", 8), (3, "s16", 16), (5, "s64", 64), (6, "u8", 8), (7, "u16", 16), (9, "u64", 64),
    (10, "f16", 16), (12, "f64", 64), (15, "c64", 64), (18, "c128", 128),
    (30, "s1", 1), (26, "s2", 2), (21, "s4", 4), (31, "u1", 1), (27, "u2", 2), (22, "u4", 4),
    (19, "f8e5m2", 8), (20, "f8e4m3fn", 8), (23, "f8e4m3b11fnuz", 8), (24, "f8e5m2fnuz", 8),
    (25, "f8e4m3fnuz", 8), (28, "f8e4m3", 8), (29, "f8e3m4", 8), (33, "f8e8m0fnu", 8),
    (37, "f8e5m3fnu", 8), (32, "f4e2m1fn", 4), (35, "f6e3m2fn", 6), (36, "f6e2m3fn", 6),
    (14, "opaque", 0), (17, "token", 0),
];

#[derive(Clone, Debug)]
pub struct Array {
    pub dtype: &'static str,
    pub bits: u8,
    pub sizes: Vec<i64>,
    pub is_on_host: bool,
    /// The dimensions along a tile's rows and lanes, unless the compiler chooses them.
    pub tiled_dimensions: Option<(usize, usize)>,
}

impl Array {
    pub fn elements(&self) -> Amount {
        self.sizes.iter().map(|&size| Amount::from(size)).product()
    }

    pub fn bytes(&self) -> Amount {
        round_up(self.elements() * Amount::from(self.bits), 8) / 8
    }

    /// Its bytes with each row padded, as a ragged exchange sends it.
    pub fn bytes_in_whole_lanes(&self) -> Amount {
        let rows = Amount::from(self.sizes.first().copied().unwrap_or(1));
        rows * round_up(self.elements() / rows.max(1), LANES) * Amount::from(self.bits) / 8
    }

    /// Its bytes if it is sent in such shards. Narrow types pack 16 or 32 rows into a tile, so a
    /// shard with fewer is padded. One of under 8 rows is taken to be reshaped first.
    pub fn bytes_in_shards_like(&self, shard: &Array) -> Amount {
        let tile = SUBLANES * (32 / Amount::from(self.bits.max(1))).max(1);
        let minor = self.sizes.iter().rev().zip(shard.sizes.iter().rev()).take(2);
        let thinnest = minor.filter(|(whole, part)| part < whole).map(|(_, &part)| part).min();
        match thinnest.map(Amount::from) {
            Some(rows @ SUBLANES..) if rows < tile => self.bytes() / rows * tile,
            _ => self.bytes(),
        }
    }

    pub fn is_float(&self) -> bool {
        self.dtype.starts_with(['f', 'b'])
    }

    pub fn has_type_of(&self, other: &Array) -> bool {
        self.dtype == other.dtype && self.sizes == other.sizes
    }

    pub fn as_bfloat16(&self) -> Array {
        Array { dtype: "bf16", bits: 16, ..self.clone() }
    }

    /// Its bytes on a device, in whole tiles, in the given layout or the one that wastes least.
    pub fn footprint(&self) -> Amount {
        let (elements, rank) = (self.elements(), self.sizes.len());
        if self.is_on_host || elements == 0 || self.bits == 0 {
            return 0;
        }
        let tiled = |(second, minor): (usize, usize)| {
            let (rows, columns) = (self.sizes[second].into(), self.sizes[minor].into());
            elements / (rows * columns) * self.padded_rows(rows) * round_up(columns, LANES)
        };
        let padded = if rank < 2 {
            round_up(elements, if elements > 4 * LANES { SUBLANES * LANES } else { LANES })
        } else if let Some(dimensions) = self.tiled_dimensions {
            tiled(dimensions)
        } else {
            let pairs = (0..rank).flat_map(|a| (0..rank).map(move |b| (a, b)));
            pairs.filter(|(a, b)| a != b).map(tiled).min().unwrap_or(elements)
        };
        padded * Amount::from(self.bits) / 8
    }

    /// A tile has 8 rows, or fewer for a short array, and narrow types pack rows into 32 bits.
    fn padded_rows(&self, rows: Amount) -> Amount {
        let tile = match rows {
            1 | 2 => rows,
            3 | 4 => 4,
            _ => SUBLANES,
        };
        round_up(rows, tile.max(32 / Amount::from(self.bits)))
    }
}

impl fmt::Display for Array {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sizes: Vec<_> = self.sizes.iter().map(i64::to_string).collect();
        write!(out, "{}[{}]", self.dtype, sizes.join(","))
    }
}

fn round_up(amount: Amount, unit: Amount) -> Amount {
    (amount + unit - 1) / unit * unit
}

/// The arrays of a shape, with tuples flattened. Decoding has bounded how deep those nest.
pub fn leaves(shape: &proto::Shape) -> Result<Vec<Array>> {
    if shape.element_type == TUPLE {
        return Ok(shape.elements.iter().map(leaves).collect::<Result<Vec<_>>>()?.concat());
    }
    let known = DTYPES.iter().find(|(number, ..)| *number == shape.element_type);
    let &(_, dtype, bits) =
        known.ok_or_else(|| Error(format!("element type {} is unknown", shape.element_type)))?;
    let sizes = shape.dimensions.clone();
    let bound = sizes.iter().fold(1, |n: Amount, &size| n.saturating_mul(size.max(1).into()));
    let is_sound = sizes.len() <= MAX_RANK && bound <= MAX_ELEMENTS;
    ensure(is_sound && sizes.iter().all(|&size| size >= 0), || {
        format!("an array of {} dimensions has a negative size, or is too large", sizes.len())
    })?;
    Ok(vec![Array { dtype, bits, sizes, is_on_host: false, tiled_dimensions: None }])
}

pub fn leaf_count(shape: &proto::Shape) -> usize {
    if shape.element_type == TUPLE { shape.elements.iter().map(leaf_count).sum() } else { 1 }
}
