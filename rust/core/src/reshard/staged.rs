//! Moves small pieces through a stage that holds one box of the whole array.
//!
//! A box that `m` shards of the source and `n` of the target overlap has `m * n` pieces, but takes only
//! `m + n` copies this way. The targets that share their boxes are a *team*.

use xlaops_copy::{PlanError, Source, Threads, Tuning, share_each};

use super::Strided;
use super::grid::{Region, overlapped};
use super::pieces::{Sources, Target};
use crate::shuffle::Sizes;

/// A box stays in the second cache.
const BOX_BYTES: usize = 256 << 10;
/// Planning a copy takes about as long as staging this many bytes.
const COPY_BYTES: usize = 2 << 10;
/// Strides that are a multiple of this fall in few sets of the cache, so they get one more line.
const CRITICAL_STRIDE: usize = 1 << 10;
const LINE: usize = 64;

pub(super) struct Staging<'a> {
    sources: &'a Sources<'a>,
    /// Of a box.
    shape: Sizes<usize>,
    /// Of the region that a full team covers.
    team: Sizes<usize>,
}

impl<'a> Staging<'a> {
    /// `new` is the shape of a target.
    pub fn new(sources: &'a Sources, new: &[usize]) -> Self {
        let old = &sources.grid.shape;
        let mut shape: Sizes<usize> = old.iter().zip(new).map(|(&a, &b)| a.min(b)).collect();
        let bytes = |shape: &[usize]| shape.iter().product::<usize>() * sources.width;
        // From one piece, the box doubles in turn to take in more targets and more sources.
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for longer in [&old[..], new] {
                if let Some(d) = (0..shape.len()).rfind(|&d| shape[d] < longer[d])
                    && bytes(&shape) <= BOX_BYTES / 2
                {
                    shape[d] *= 2;
                    has_grown = true;
                }
            }
        }
        let team = (0..shape.len()).map(|d| if new[d] < old[d] { shape[d] } else { new[d] });
        Self { sources, team: team.collect(), shape }
    }

    /// Sorts `targets` into teams, and says whether the stage saves more in copies than it costs.
    pub fn pays(&self, targets: &mut [Target]) -> bool {
        targets.sort_by_cached_key(|target| self.team_of(target));
        let count = |region: &Region, shape| overlapped(region, shape).len() as f64;
        let (old, mut saved) = (&self.sources.grid.shape, 0.0);
        for team in targets.chunk_by(|a, b| self.team_of(a) == self.team_of(b)) {
            let region = bounds(team);
            let pieces: f64 = team.iter().map(|target| count(&target.region, old)).sum();
            let copies = count(&region, old) + count(&region, &self.shape) * team.len() as f64;
            let elements: f64 = region.iter().map(|range| range.len() as f64).product();
            saved += (pieces - copies) * COPY_BYTES as f64 - elements * self.sources.width as f64;
        }
        saved > 0.0
    }

    /// `targets` must have been sorted by `pays`.
    pub fn fill(
        &self,
        targets: &mut [Target],
        tuning: &Tuning,
        threads: Threads,
    ) -> Result<(), PlanError> {
        let bytes = targets.iter().map(|target| target.bytes.len()).sum();
        let mut teams: Vec<_> =
            targets.chunk_by_mut(|a, b| self.team_of(a) == self.team_of(b)).collect();
        // No copy to or from a stage is large enough to repay the planning of tiles.
        let small = Tuning { untiled_runs: usize::MAX, ..*tuning };
        share_each(&mut teams, bytes, tuning, threads, |team| self.fill_team(team, &small))
    }

    fn fill_team(&self, team: &mut [Target], tuning: &Tuning) -> Result<(), PlanError> {
        let (width, wanted) = (self.sources.width, bounds(team));
        let (mut strides, mut bytes) = (Sizes::from_elem(0, self.shape.len()), width);
        for (stride, length) in strides.iter_mut().zip(&self.shape).rev() {
            bytes += if bytes.is_multiple_of(CRITICAL_STRIDE) { LINE } else { 0 };
            *stride = bytes as isize;
            bytes *= length;
        }
        let mut memory = vec![0; bytes];
        for mut region in overlapped(&wanted, &self.shape) {
            for (range, wanted) in region.iter_mut().zip(&wanted) {
                *range = range.start.max(wanted.start)..range.end.min(wanted.end);
            }
            let mut stage = Target { region, strides: &strides, bytes: &mut memory };
            self.sources.fill(&mut stage, tuning, Threads::Caller)?;
            let staged =
                Strided { source: Source { bytes: stage.bytes, origin: 0 }, strides: &strides };
            for target in &mut *team {
                target.take(staged, &stage.region, width, tuning, Threads::Caller)?;
            }
        }
        Ok(())
    }

    fn team_of(&self, target: &Target) -> Sizes<usize> {
        target.region.iter().zip(&self.team).map(|(range, length)| range.start / length).collect()
    }
}

/// The least region that holds those of a team.
fn bounds(team: &[Target]) -> Region {
    let mut bounds = team[0].region.clone();
    for target in team {
        for (all, own) in bounds.iter_mut().zip(&target.region) {
            *all = all.start.min(own.start)..all.end.max(own.end);
        }
    }
    bounds
}
