//! Cuts a loop nest into tiles that are long on both sides and small enough to stay in cache.

use smallvec::smallvec;

use crate::simplify::{Nest, PerLoop, SOURCE, Side, TARGET};
use crate::tuning::Tuning;

/// Memory is slow in stretches shorter than this, so a tile may grow to reach it.
const SHORT_SEGMENT: usize = 4096;
const LARGE_TILE_FACTOR: usize = 5;
/// A whole number of blocks for every transposing kernel.
const BLOCK_BYTES: usize = 64;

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
    pub fn new(nest: &Nest, tuning: &Tuning) -> Self {
        let orders = nest.orders();
        let extents = grow(nest, &orders, tuning);
        let blocks = nest.loops.iter().zip(&extents).map(|(each, &n)| each.size.div_ceil(n));
        let count = blocks.product::<usize>() * nest.group_count();
        Self { orders, extents, count }
    }

    /// Tiles are numbered in the target's order.
    pub fn tile(&self, nest: &Nest, mut number: usize) -> Tile {
        let mut tile = Tile::default();
        for (each, &extent) in nest.loops.iter().zip(&self.extents) {
            let blocks = each.size.div_ceil(extent);
            let start = number % blocks * extent;
            number /= blocks;
            tile.starts.push(start);
            tile.extents.push(extent.min(each.size - start));
        }
        tile.group = number;
        tile
    }

    /// Turns `tile` into the one after it.
    pub fn advance(&self, nest: &Nest, tile: &mut Tile) {
        let places = tile.starts.iter_mut().zip(&mut tile.extents);
        for ((start, current), (each, &extent)) in places.zip(nest.loops.iter().zip(&self.extents))
        {
            *start = if *start + extent < each.size { *start + extent } else { 0 };
            *current = extent.min(each.size - *start);
            if *start > 0 {
                return;
            }
        }
        tile.group += 1;
    }
}

/// Doubles the stretch that a tile covers on each side in turn, for as long as the tile fits.
fn grow(nest: &Nest, orders: &[PerLoop; 2], tuning: &Tuning) -> PerLoop {
    let mut extents: PerLoop = smallvec![1; nest.loops.len()];
    let mut full = [false; 2];
    let mut wanted = BLOCK_BYTES.min(tuning.tile_bytes / 8).max(1);
    while full != [true; 2] {
        // Long runs need no stage, so nothing is lost by tiles of them that are larger still.
        let short =
            wanted <= SHORT_SEGMENT.max(8 * nest.run().min(2048)).min(tuning.tile_bytes / 2);
        let limit = tuning.tile_bytes * if short { LARGE_TILE_FACTOR } else { 1 };
        for side in [TARGET, SOURCE] {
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
        if needed > BLOCK_BYTES / 2 && spanned < 16 {
            needed = needed.next_multiple_of(BLOCK_BYTES >> spanned.ilog2());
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
        nest.loops.iter().zip(&self.starts).map(|(each, &at)| each.offset(side, at, group)).sum()
    }

    /// Lists the distance from the origin of every step of the loops `order`, the first fastest.
    pub fn offsets(&self, nest: &Nest, side: Side, order: &[usize]) -> Vec<isize> {
        let (group, mut offsets) = (nest.group(self.group), vec![0]);
        for &index in order {
            let (each, start, inner) = (&nest.loops[index], self.starts[index], offsets.len());
            let first = each.offset(side, start, group);
            offsets.resize(inner * self.extents[index], 0);
            let (done, rest) = offsets.split_at_mut(inner);
            for (step, chunk) in (start + 1..).zip(rest.chunks_exact_mut(inner)) {
                let shift = each.offset(side, step, group) - first;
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
