//! One copy for each piece that a shard of the source has in common with a target.

use xlaops_copy::{Axis, Plan, PlanError, Source, Threads, Tuning, copy};

use super::grid::{Grid, Region, overlapped};
use super::{ShardsMemory, Strided};
use crate::shuffle::Sizes;

pub(super) struct Sources<'a> {
    pub grid: &'a Grid,
    pub shards: ShardsMemory<'a>,
    /// The bytes in one element.
    pub width: usize,
}

/// Memory for a region of the whole array.
pub(super) struct Target<'a> {
    pub region: Region,
    pub strides: &'a [isize],
    pub bytes: &'a mut [u8],
}

impl Sources<'_> {
    pub fn fill(
        &self,
        target: &mut Target,
        tuning: &Tuning,
        threads: Threads,
    ) -> Result<(), PlanError> {
        overlapped(&target.region, &self.grid.shape).try_for_each(|block| {
            target.take(self.shard(self.grid.holder(&block)), &block, self.width, tuning, threads)
        })
    }

    fn shard(&self, position: usize) -> Strided<'_> {
        match self.shards {
            ShardsMemory::Listed(shards) => shards[position],
            ShardsMemory::Stacked(Strided { source, strides }) => {
                let offset = strides[0].wrapping_mul(position as isize);
                let origin = source.origin.wrapping_add_signed(offset);
                Strided { source: Source { origin, ..source }, strides: &strides[1..] }
            }
        }
    }
}

impl Target<'_> {
    /// Copies what it has in common with `held`, the region that is in `from`.
    pub fn take(
        &mut self,
        Strided { mut source, strides }: Strided,
        held: &Region,
        width: usize,
        tuning: &Tuning,
        threads: Threads,
    ) -> Result<(), PlanError> {
        let (mut axes, mut written) = (Sizes::new(), 0);
        for (d, (held, own)) in held.iter().zip(&self.region).enumerate() {
            let (source_stride, target_stride) = (strides[d], self.strides[d]);
            let common = held.start.max(own.start)..held.end.min(own.end);
            if common.is_empty() {
                return Ok(());
            }
            let read = source_stride.wrapping_mul((common.start - held.start) as isize);
            source.origin = source.origin.wrapping_add_signed(read);
            written += (common.start - own.start) * target_stride as usize;
            axes.push(Axis { size: common.len(), source_stride, target_stride });
        }
        let rest = self.bytes.get_mut(written..).ok_or(PlanError::WriteOutside)?;
        copy(&Plan::strided(width, axes), source, rest, tuning, threads)
    }
}
