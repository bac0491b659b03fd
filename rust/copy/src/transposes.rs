//! Reorders the loops of a dense tile by a few matrix transposes.

use smallvec::SmallVec;

use crate::passes::Matrix;
use crate::simplify::PerLoop;

/// Each step transposes this many dense matrices.
pub(crate) type Transposes = SmallVec<[(usize, Matrix); 3]>;

/// The steps from one order of the loops to another. Orders are innermost first.
pub(crate) fn between(from: &[usize], to: &[usize], extents: &[usize]) -> Transposes {
    let outermost_first = |order: &[usize]| -> PerLoop {
        order.iter().rev().copied().filter(|&index| extents[index] > 1).collect()
    };
    let volume = |loops: &[usize]| loops.iter().map(|&index| extents[index]).product::<usize>();
    let (mut current, wanted) = (outermost_first(from), outermost_first(to));
    let mut steps = Transposes::new();
    while let Some(settled) = current.iter().zip(&wanted).position(|(now, then)| now != then) {
        // Bring forward the loop that belongs here, with all that already follow it rightly.
        let start =
            settled + current[settled..].iter().take_while(|&&i| i != wanted[settled]).count();
        let moved =
            current[start..].iter().zip(&wanted[settled..]).take_while(|(a, b)| a == b).count();
        let end = start + moved;
        let [count, rows, columns, width] =
            [0..settled, settled..start, start..end, end..current.len()]
                .map(|loops| volume(&current[loops]));
        let strides = [columns * width, rows * width].map(|bytes| bytes as isize);
        steps.push((count, Matrix { rows, columns, width, strides }));
        current[settled..end].rotate_right(moved);
    }
    steps
}
