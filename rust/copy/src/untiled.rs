//! Copies that are too small to repay any planning.

use crate::kernels::{copy_run, copy_strided};
use crate::simplify::{Loop, SOURCE, TARGET};

/// # Safety
/// Every offset of `loops` must lie within both buffers.
pub(crate) unsafe fn copy(loops: &[Loop], group: &[usize], source: *const u8, target: *mut u8) {
    // SAFETY: each pointer is an offset of `loops`, for which the caller vouches.
    unsafe {
        match loops {
            [] => {}
            [run] => copy_run(source, target, run.size),
            [run, inner] if inner.by_member.is_none() => {
                copy_strided(source, target, run.size, [(1, [0, 0]), (inner.size, inner.strides)]);
            }
            [run, inner, outer] if inner.by_member.or(outer.by_member).is_none() => {
                copy_strided(
                    source,
                    target,
                    run.size,
                    [outer, inner].map(|each| (each.size, each.strides)),
                );
            }
            [inner @ .., outer] => {
                for index in 0..outer.size {
                    let [from, to] = [SOURCE, TARGET].map(|side| outer.offset(side, index, group));
                    copy(inner, group, source.wrapping_offset(from), target.wrapping_offset(to));
                }
            }
        }
    }
}
