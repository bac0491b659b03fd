//! What a plan means, one element at a time. The fuzzer uses this too.

use xlaops_copy::{Axis, Plan, Source};

pub fn copy_naively(plan: &Plan, source: Source, target: &mut [u8]) {
    for group in plan.members.chunks(plan.sender.size) {
        for (sender_position, &sender) in group.iter().enumerate() {
            for (receiver_position, &receiver) in group.iter().enumerate() {
                let from = source.origin as isize
                    + sender as isize * plan.sender.source_stride
                    + receiver_position as isize * plan.receiver.source_stride;
                let to = receiver as isize * plan.receiver.target_stride
                    + sender_position as isize * plan.sender.target_stride;
                visit(&plan.block, from, to, &mut |from, to| {
                    target[to..to + plan.width]
                        .copy_from_slice(&source.bytes[from..from + plan.width]);
                });
            }
        }
    }
}

fn visit(axes: &[Axis], from: isize, to: isize, element: &mut impl FnMut(usize, usize)) {
    let Some((axis, rest)) = axes.split_first() else {
        return element(from as usize, to as usize);
    };
    for index in 0..axis.size as isize {
        visit(rest, from + index * axis.source_stride, to + index * axis.target_stride, element);
    }
}
