//! The SIMD kernels, their portable twins and a plain loop must agree on every byte.

mod reference;

use std::cell::RefCell;

use fastrand::Rng;
use reference::copy_naively;
use xlaops_copy::*;

/// Dense strides for `sizes`, with the axes in `order`, innermost first. Also the total bytes.
fn strides(sizes: &[usize], order: &[usize], width: usize, gap: usize) -> (Vec<isize>, usize) {
    let (mut strides, mut bytes) = (vec![0; sizes.len()], width);
    for &axis in order {
        strides[axis] = bytes as isize;
        bytes = bytes * sizes[axis] + gap;
    }
    (strides, bytes)
}

struct Case {
    plan: Plan,
    origin: usize,
    lengths: [usize; 2],
}

/// `sizes` are the block's, then the sender's and the receiver's.
fn case(
    width: usize,
    sizes: &[usize],
    members: &[usize],
    orders: [&[usize]; 2],
    gaps: [usize; 2],
) -> Case {
    let rank = sizes.len() - 2;
    let [(from, source_len), (to, target_len)] = [0, 1].map(|side| {
        let mut sizes = sizes.to_vec();
        sizes[rank + side] = members.len();
        strides(&sizes, orders[side], width, gaps[side])
    });
    let axis = |i: usize| Axis { size: sizes[i], source_stride: from[i], target_stride: to[i] };
    let plan = Plan {
        width,
        block: (0..rank).map(axis).collect(),
        sender: axis(rank),
        receiver: axis(rank + 1),
        members: members.into(),
    };
    Case { plan, origin: 0, lengths: [source_len, target_len] }
}

/// Reverses the axes of a row-major array.
fn reversal(width: usize, [rows, middle, columns]: [usize; 3]) -> Case {
    case(width, &[rows, middle, columns, 1, 1], &[0], [&[2, 1, 0, 3, 4], &[0, 1, 2, 3, 4]], [0, 0])
}

fn random_case(rng: &mut Rng) -> Case {
    let width = *rng.choice(&[1, 1, 1, 2, 2, 3, 4, 4, 6, 8, 12, 16, 24, 48, 80, 5000]).unwrap();
    let group_size = rng.usize(1..if width > 100 { 3 } else { 19 });
    let mut members: Vec<usize> = (0..group_size * rng.usize(1..3)).collect();
    if rng.bool() {
        rng.shuffle(&mut members);
    }
    let mut room = 100_000 / (width * group_size * members.len());
    let mut sizes: Vec<usize> = (0..rng.usize(0..4))
        .map(|_| {
            let size = rng.usize(1..=room.clamp(1, 150));
            room /= size;
            size
        })
        .collect();
    sizes.extend([group_size; 2]);
    let orders = [(); 2].map(|()| {
        let mut order: Vec<usize> = (0..sizes.len()).collect();
        rng.shuffle(&mut order);
        order
    });
    let gaps = [(); 2].map(|()| if rng.u8(..6) == 0 { rng.usize(1..4) } else { 0 });
    let mut case = case(width, &sizes, &members, [&orders[0], &orders[1]], gaps);
    for axis in &mut case.plan.block {
        match rng.u8(..12) {
            0 => axis.source_stride = 0,
            1 => {
                case.origin += axis.source_stride as usize * (axis.size - 1);
                axis.source_stride *= -1;
            }
            _ => {}
        }
    }
    case
}

fn random_tuning(rng: &mut Rng) -> Tuning {
    Tuning {
        simd: true,
        wide: rng.bool(),
        untiled_runs: *rng.choice(&[0, 0, 512]).unwrap(),
        tile_bytes: *rng.choice(&[64, 1000, 12 << 10]).unwrap(),
        thread_bytes: *rng.choice(&[1000, 1 << 20]).unwrap(),
        stream_bytes: *rng.choice(&[0, usize::MAX]).unwrap(),
    }
}

/// Returns the route that the SIMD kernels took.
fn assert_agrees(case: &Case, tuning: Tuning, rng: &mut Rng) -> Route {
    let skew = *rng.choice(&[0, 16, 32, 48, 3]).unwrap();
    let mut bytes = vec![0; skew + case.lengths[0]];
    rng.fill(&mut bytes);
    let source = Source { bytes: &bytes[skew..], origin: case.origin };
    let shift = *rng.choice(&[0, 16, 32, 48, 1, 7]).unwrap();
    let inside = shift..shift + case.lengths[1];
    let mut expected = vec![0xAA; inside.end + 64];
    copy_naively(&case.plan, source, &mut expected[inside.clone()]);
    [true, false].map(|simd| {
        let (mut target, tuning) = (vec![0xAA; expected.len()], &Tuning { simd, ..tuning });
        let plan = Prepared::new(&case.plan);
        let route = plan.copy(source, &mut target[inside.clone()], tuning, Threads::Pool);
        assert!(target == expected, "shift {shift}, {route:?}, {tuning:?}, {:?}", case.plan);
        route.unwrap()
    })[0]
}

#[test]
fn each_kind_of_transpose_takes_its_route() {
    let (cached, streamed, bands) = (usize::MAX, 0, Route::Bands);
    for (width, sizes, stream_bytes, wide, route) in [
        (8, [4, 8, 4], cached, false, Route::Tiny),
        (1024, [8, 8, 8], cached, false, Route::LongRuns),
        (128, [32, 8, 32], cached, false, Route::Tiles),
        (4, [4, 16384, 4], streamed, false, Route::Tiles),
        (4, [4, 16384, 4], streamed, true, Route::Woven),
        (4, [256, 1, 256], cached, false, bands(Writes::Cached)),
        (4, [272, 1, 256], streamed, false, bands(Writes::Direct)),
        (4, [1024, 1, 1024], streamed, false, bands(Writes::Piled)),
        (2, [320, 16, 24], streamed, false, bands(Writes::Piled)),
        (4, [273, 1, 256], streamed, false, bands(Writes::Piled)),
        (4, [41, 1, 256], streamed, true, bands(Writes::Piled)),
        (6, [273, 1, 256], streamed, false, bands(Writes::Staged)),
        (4, [273, 1, 256], streamed, true, bands(Writes::Lines)),
        (128, [8, 64, 8], streamed, false, bands(Writes::Runs)),
    ] {
        let case = reversal(width, sizes);
        let tuning = Tuning { wide, stream_bytes, tile_bytes: 32 << 10, ..*Tuning::native() };
        assert_eq!(assert_agrees(&case, tuning, &mut Rng::with_seed(0)), route, "{sizes:?}");
    }
}

#[test]
fn random_plans_match_a_plain_loop() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..4000 {
        assert_agrees(&random_case(&mut rng), random_tuning(&mut rng), &mut rng);
    }
}

#[test]
fn every_register_transpose_matches_a_plain_loop() {
    let mut rng = Rng::with_seed(2);
    let tuning = Tuning { untiled_runs: 0, wide: false, ..*Tuning::native() };
    for width in [1, 2, 4, 8] {
        for short in 2..=34 {
            for long in [31, 32, 33, 64, 101] {
                assert_agrees(&reversal(width, [short, 1, long]), tuning, &mut rng);
                assert_agrees(&reversal(width, [long, 1, short]), tuning, &mut rng);
            }
        }
    }
}

/// Random plans seldom have sides long enough for several bands, or strides that are whole lines.
#[test]
fn large_sheets_match_a_plain_loop() {
    let mut rng = Rng::with_seed(5);
    for _ in 0..600 {
        let width = *rng.choice(&[1, 1, 2, 2, 4, 4, 8, 8, 16, 16, 24, 32, 64, 72, 320]).unwrap();
        let (line, most) = (64usize.div_ceil(width), (250_000 / width).isqrt());
        let side = |rng: &mut Rng| match rng.u8(..4) {
            0 => rng.usize(line..=most),
            1 => 1 << rng.u32(line.ilog2()..=most.ilog2()),
            _ => line * rng.usize(1..=most / line),
        };
        let group_size = rng.usize(1..=2);
        let sizes = [side(&mut rng), side(&mut rng), group_size, group_size];
        let members: &[usize] = if group_size == 1 { &[0] } else { &[1, 0] };
        let orders = [[0, 1], [1, 0]].map(|[inner, other]| {
            let mut order = [inner, other, 2, 3];
            rng.shuffle(&mut order[1..]);
            order
        });
        // A gap of a page puts every row, or every column, in one set of the cache.
        let gaps = [0, 1].map(|side| match rng.u8(..6) {
            0 if group_size == 1 => 4096 - sizes[side] * width % 4096,
            _ => 0,
        });
        let case = case(width, &sizes, members, [&orders[0], &orders[1]], gaps);
        let tile_bytes = *rng.choice(&[64, 1000, 4096, 32 << 10, 48 << 10]).unwrap();
        let stream_bytes = *rng.choice(&[0, 0, 0, usize::MAX]).unwrap();
        let tuning = Tuning { tile_bytes, stream_bytes, ..random_tuning(&mut rng) };
        assert_agrees(&case, tuning, &mut rng);
    }
}

/// The shapes that are woven, and those whose columns wrap round.
#[test]
fn shuffles_among_few_members_match_a_plain_loop() {
    let mut rng = Rng::with_seed(6);
    for _ in 0..600 {
        let width = *rng.choice(&[1, 1, 2, 3, 4, 4, 6, 8, 8, 12, 16, 16, 25, 32, 64, 100]).unwrap();
        let [senders, receivers] =
            [(); 2].map(|()| *rng.choice(&[1, 1, 2, 3, 5, 8, 16, 32]).unwrap());
        let long = rng.usize(1..=(60_000 / (width * senders * receivers)).max(1));
        let mut case = reversal(width, [senders, long, receivers]);
        if let Some(axis) = case.plan.block.get_mut(rng.usize(..12)) {
            case.origin += axis.source_stride as usize * (axis.size - 1);
            axis.source_stride *= -1;
        }
        let tile_bytes = *rng.choice(&[64, 1000, 4096]).unwrap();
        let tuning = Tuning { wide: true, tile_bytes, ..random_tuning(&mut rng) };
        assert_agrees(&case, tuning, &mut rng);
    }
}

#[test]
fn a_prepared_plan_serves_buffers_that_start_anywhere() {
    let case = reversal(6, [3, 700, 2]);
    let (prepared, length) = (Prepared::new(&case.plan), case.lengths[0]);
    let (mut bytes, mut target) = (vec![0; length + 64], vec![0; length + 64]);
    Rng::with_seed(7).fill(&mut bytes);
    for (skew, shift, stream_bytes) in [(0, 0, 0), (0, 0, 0), (5, 0, 0), (0, 9, 0), (0, 0, 1 << 30)]
    {
        let source = Source { bytes: &bytes[skew..][..length], origin: 0 };
        let mut expected = vec![0; target.len()];
        copy_naively(&case.plan, source, &mut expected[shift..]);
        target.fill(0);
        let tuning = Tuning { wide: true, tile_bytes: 1000, stream_bytes, ..*Tuning::native() };
        prepared.copy(source, &mut target[shift..], &tuning, Threads::Caller).unwrap();
        assert!(target == expected, "skew {skew}, shift {shift}");
    }
}

#[test]
fn each_target_of_a_batch_is_filled_once() {
    let tuning = Tuning { thread_bytes: 10, ..*Tuning::native() };
    for count in [1, 3, 100] {
        let mut memory = vec![0; 50 * count];
        let mut targets: Vec<_> = memory.chunks_mut(50).enumerate().collect();
        let filled = fill_each(&mut targets, 50 * count, &tuning, Threads::Pool, |pair, _, _| {
            let (number, target) = (pair.0, &mut *pair.1);
            target.iter_mut().for_each(|byte| *byte += number as u8 + 1);
            if number + 1 == count { Err(PlanError::Groups) } else { Ok(()) }
        });
        assert_eq!(filled, Err(PlanError::Groups));
        assert!(memory.iter().enumerate().all(|(at, &byte)| usize::from(byte) == at / 50 + 1));
    }
}

#[test]
fn a_plan_that_does_not_fit_writes_nothing() {
    let good = case(4, &[3, 2, 2], &[1, 0], [&[0, 2, 1], &[0, 1, 2]], [0, 0]).plan;
    let refusal = |change: fn(&mut Plan)| {
        let (mut plan, mut target) = (good.clone(), [0; 48]);
        change(&mut plan);
        let source = Source { bytes: &[1; 48], origin: 0 };
        let result = copy(&plan, source, &mut target, Tuning::native(), Threads::Caller);
        assert_eq!(target, [u8::from(result.is_ok()); 48]);
        result.err()
    };
    assert_eq!(refusal(|_| ()), None);
    assert_eq!(refusal(|plan| plan.members[0] = 0), Some(PlanError::Groups));
    assert_eq!(refusal(|plan| plan.members[0] = 2), Some(PlanError::Groups));
    assert_eq!(refusal(|plan| plan.sender.size = 0), Some(PlanError::Groups));
    assert_eq!(refusal(|plan| plan.block[0].source_stride = -4), Some(PlanError::ReadOutside));
    assert_eq!(refusal(|plan| plan.block[0].size = usize::MAX), Some(PlanError::ReadOutside));
    assert_eq!(refusal(|plan| plan.receiver.target_stride += 1), Some(PlanError::WriteOutside));
    assert_eq!(refusal(|plan| plan.block[0].target_stride = 3), Some(PlanError::WriteTwice));
}

#[test]
fn spans_land_where_they_are_sent() {
    let mut rng = Rng::with_seed(3);
    let mut bytes = vec![0; 5000];
    rng.fill(&mut bytes);
    for _ in 0..300 {
        let (mut spans, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..rng.usize(..12) {
            expected.resize(expected.len() + rng.usize(..3) * 35, 0xAA);
            let source = &bytes[rng.usize(..=bytes.len())..];
            spans.push(Span { source, target_offset: expected.len() });
            expected.extend(source);
        }
        let mut target = vec![0xAA; expected.len()];
        let tuning = Tuning { simd: rng.bool(), ..random_tuning(&mut rng) };
        copy_spans(&spans, &mut target, &tuning, Threads::Pool).unwrap();
        assert!(target == expected);
    }
}

#[test]
fn spans_that_collide_or_overrun_write_nothing() {
    let span = |target_offset| Span { source: &[1; 4], target_offset };
    let mut target = [0; 8];
    let mut run =
        |spans: &[Span]| copy_spans(spans, &mut target, Tuning::native(), Threads::Caller);
    assert_eq!(run(&[span(0), span(3)]), Err(PlanError::WriteTwice));
    assert_eq!(run(&[span(0), span(5)]), Err(PlanError::WriteOutside));
    assert_eq!(run(&[span(usize::MAX)]), Err(PlanError::WriteOutside));
    assert_eq!(target, [0; 8]);
}

#[test]
fn lent_threads_may_help_at_once_late_or_never() {
    let case = reversal(4, [400, 1, 300]);
    let mut bytes = vec![0; case.lengths[0]];
    Rng::with_seed(4).fill(&mut bytes);
    let source = Source { bytes: &bytes, origin: 0 };
    let mut expected = vec![0; case.lengths[1]];
    copy_naively(&case.plan, source, &mut expected);
    let tuning = Tuning { thread_bytes: 1000, tile_bytes: 1000, ..*Tuning::native() };
    let late = RefCell::new(Vec::new());
    let ways: [&dyn Fn(Invitation); 4] = [
        &|invitation| drop(std::thread::spawn(invitation)),
        &|invitation| invitation(),
        &|invitation| late.borrow_mut().push(invitation),
        &drop,
    ];
    for invite in ways {
        let mut target = vec![0; expected.len()];
        copy(&case.plan, source, &mut target, &tuning, Threads::Lent { helpers: 3, invite })
            .unwrap();
        assert!(target == expected);
    }
    assert_eq!(late.borrow().len(), 3);
    late.take().into_iter().for_each(|invitation| invitation());
}
