//! Cuts a loop nest into tiles that are long on both sides and small enough to stay in cache.

use smallvec::smallvec;

use crate::kernels::LINE;
use crate::simplify::{Nest, PerLoop, SOURCE, Side, TARGET};
use crate::tuning::{LARGE_TILE_FACTOR, Tuning};

pub(crate) struct Tiling {
    /// The loops in each side's memory order, innermost first.
    pub orders: [PerLoop; 2],
    extents: PerLoop,
    pub count: usize,
}

/// A box of the nest.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Tile {
    pub group: usize,
    pub starts: PerLoop,
    pub extents: PerLoop,
}

impl Tiling {
    pub fn new(nest: &Nest, stream: bool, tuning: &Tuning) -> Self {
        let orders = nest.orders();
        let grown = |usual: usize, least: [usize; 2]| grow(nest, &orders, usual, least, tuning);
        let extents = if stream && nest.run() < LINE {
            // No lines leave while a tile is put in order, and memory idles unless that is brief.
            // Reads may be short if the next tile goes on from them.
            let small = grown(tuning.tile_bytes / 8, [4 * LINE, 8 * LINE]);
            let first_cut = |order: &PerLoop| {
                order.iter().copied().find(|&index| small[index] < nest.loops[index].size)
            };
            let reads_go_on = first_cut(&orders[SOURCE]) == first_cut(&orders[TARGET]);
            if reads_go_on { small } else { grown(tuning.tile_bytes / 8, [32 * LINE, 8 * LINE]) }
        } else {
            // Long runs need no stage, so nothing is lost by tiles of them that are larger still.
            let usual = if stream { tuning.tile_bytes / 2 } else { tuning.tile_bytes };
            grown(usual, [(8 * nest.run().min(2048)).max(64 * LINE); 2])
        };
        let blocks = nest.loops.iter().zip(&extents).map(|(axis, &n)| axis.size.div_ceil(n));
        let count = blocks.product::<usize>() * nest.group_count();
        Self { orders, extents, count }
    }

    /// Tiles are numbered in the target's order.
    pub fn tile(&self, nest: &Nest, mut number: usize) -> Tile {
        let mut tile = Tile::default();
        for (axis, &extent) in nest.loops.iter().zip(&self.extents) {
            let blocks = axis.size.div_ceil(extent);
            let start = number % blocks * extent;
            number /= blocks;
            tile.starts.push(start);
            tile.extents.push(extent.min(axis.size - start));
        }
        tile.group = number;
        tile
    }

    /// How many tiles from this one on are laid out like it and evenly spaced, and the step from one
    /// to the next on each side. Turns `tile` into the last of them, or of the first `most`.
    pub fn skip_alike(&self, nest: &Nest, tile: &mut Tile, most: usize) -> (usize, [isize; 2]) {
        let cut = nest.loops.iter().zip(&self.extents).position(|(axis, &n)| n < axis.size);
        let Some(index) = cut.filter(|&index| nest.loops[index].by_member.is_none()) else {
            return (1, [0, 0]);
        };
        let (axis, extent) = (&nest.loops[index], self.extents[index]);
        let count = ((axis.size - tile.starts[index]) / extent).clamp(1, most);
        tile.starts[index] += (count - 1) * extent;
        (count, axis.strides.map(|stride| stride.wrapping_mul(extent as isize)))
    }

    /// Turns `tile` into the one after it, and the last into the first.
    pub fn advance(&self, nest: &Nest, tile: &mut Tile) {
        let places = tile.starts.iter_mut().zip(&mut tile.extents);
        for ((start, current), (axis, &extent)) in places.zip(nest.loops.iter().zip(&self.extents))
        {
            *start = if *start + extent < axis.size { *start + extent } else { 0 };
            *current = extent.min(axis.size - *start);
            if *start > 0 {
                return;
            }
        }
        tile.group = (tile.group + 1) % nest.group_count();
    }
}

/// Doubles the stretch that a tile covers on each side in turn, for as long as the tile has at most
/// `usual` bytes, or the stretch is no more than the `least` of its side.
fn grow(
    nest: &Nest,
    orders: &[PerLoop; 2],
    usual: usize,
    least: [usize; 2],
    tuning: &Tuning,
) -> PerLoop {
    let mut extents: PerLoop = smallvec![1; nest.loops.len()];
    let mut full = [false; 2];
    let mut wanted = LINE.min(tuning.tile_bytes / 8).max(1);
    while full != [true; 2] {
        for side in [TARGET, SOURCE] {
            let is_short = wanted <= least[side].min(tuning.tile_bytes / 2);
            let limit = if is_short { tuning.tile_bytes * LARGE_TILE_FACTOR } else { usual };
            let mut wider = extents.clone();
            let reached = !full[side] && cover(nest, &orders[side], wanted, &mut wider);
            let fits = wider.iter().product::<usize>() <= limit;
            if fits {
                extents = wider;
            }
            full[side] = !(reached && fits);
        }
        wanted *= 2;
    }
    extents
}

/// Widens `extents` along `order` to span `bytes`. Returns whether the nest is that long.
fn cover(nest: &Nest, order: &[usize], bytes: usize, extents: &mut PerLoop) -> bool {
    let mut spanned = 1;
    for &index in order {
        let size = nest.loops[index].size;
        let mut needed = bytes.div_ceil(spanned);
        // A line is a whole number of blocks for every transposing kernel.
        if needed > LINE / 2 && spanned < 16 {
            needed = needed.next_multiple_of(LINE >> spanned.ilog2());
        }
        // A sliver left over would make a tile of its own, so take it too.
        if needed + needed / 2 < size {
            extents[index] = extents[index].max(needed);
            return true;
        }
        extents[index] = size;
        spanned *= size;
    }
    false
}

impl Tile {
    /// How many loops of `order` are one contiguous segment on `side`, and its length.
    pub fn segment(&self, nest: &Nest, side: Side, order: &[usize]) -> (usize, usize) {
        let mut bytes = 1;
        for (taken, &index) in order.iter().enumerate() {
            if self.extents[index] > 1 && !nest.loops[index].continues(side, bytes) {
                return (taken, bytes);
            }
            bytes *= self.extents[index];
        }
        (order.len(), bytes)
    }

    /// Where the tile starts on `side`.
    pub fn origin(&self, nest: &Nest, side: Side) -> isize {
        let group = nest.group(self.group);
        nest.loops.iter().zip(&self.starts).map(|(axis, &at)| axis.offset(side, at, group)).sum()
    }

    /// Lists the distance from the origin of every step of the loops `order`, the first fastest.
    pub fn offsets(&self, nest: &Nest, side: Side, order: &[usize]) -> Vec<isize> {
        let (group, mut offsets) = (nest.group(self.group), vec![0]);
        for &index in order {
            let (axis, start, inner) = (&nest.loops[index], self.starts[index], offsets.len());
            let first = axis.offset(side, start, group);
            offsets.resize(inner * self.extents[index], 0);
            let (done, rest) = offsets.split_at_mut(inner);
            for (step, chunk) in (start + 1..).zip(rest.chunks_exact_mut(inner)) {
                let shift = axis.offset(side, step, group) - first;
                chunk.iter_mut().zip(&*done).for_each(|(new, old)| *new = old + shift);
            }
        }
        offsets
    }

    /// Whether the offsets listed for `other` hold for this tile too.
    pub fn is_laid_out_like(&self, other: &Tile, nest: &Nest) -> bool {
        let same_members = |index: usize| {
            nest.loops[index].by_member.is_none()
                || self.extents[index] == 1
                || (self.group, self.starts[index]) == (other.group, other.starts[index])
        };
        self.extents == other.extents && (0..nest.loops.len()).all(same_members)
    }
}
