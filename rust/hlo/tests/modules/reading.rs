//! What is found in a sound module.

use crate::building::*;
use xlaops_hlo::proto::*;
use xlaops_hlo::summary::Phase;
use xlaops_hlo::{Amount, Summary};

const MIB: Amount = 1 << 20;

fn mebibyte() -> Shape {
    array(F32, &[512, 512])
}

fn temporaries(found: &Summary) -> Amount {
    found.temporaries.iter().map(|each| each.bytes).sum()
}

fn groups(set: impl FnOnce(&mut Instruction)) -> Vec<Vec<u32>> {
    let module = program(|body| {
        let x = body.parameter(mebibyte());
        body.like("all-to-all", &[x]);
        set(body.last());
    });
    let found = read(&module).unwrap();
    found.groups[found.transfers[0].groups].rows.clone()
}

#[test]
fn collectives_have_their_kinds_counts_and_places() {
    let found = read(&rich()).unwrap();
    let rows = found.transfers.iter().map(|c| (c.kind.as_str(), c.shape.as_str(), c.runs));
    let expected = [
        ("all-gather", "bf16[128,128]", Some(1)),
        ("all-reduce", "f32[128,128]", Some(5)),
        ("collective-permute", "f32[128,128]", Some(1)),
        ("collective-permute", "f32[128,128]", Some(1)),
        ("reduce-scatter", "f32[32,128]", Some(1)),
        ("ragged-all-to-all", "f32[32,128]", Some(1)),
    ];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
    let sum = &found.transfers[1];
    assert_eq!((sum.place.phase, sum.runs_needed), (Phase::Backward, Some(1)));
    let (frame, _) = found.origins[sum.place.origin as usize - 1];
    assert_eq!(found.frames[frame as usize - 1].line, 7);
    let body = &found.regions[1];
    let flops: Amount = body.steps.iter().filter_map(|step| step.product).map(|p| p.flops).sum();
    assert_eq!((body.trips, flops), (Some(5), 2 * 128 * 128 * 128));
    let mut gaps: Vec<_> = found.gaps.iter().map(|gap| gap.kind).collect();
    gaps.dedup();
    assert_eq!(gaps, ["branch", "host"]);
}

#[test]
fn each_form_of_groups() {
    let across = [[0, 2], [1, 3]];
    assert_eq!(groups(|_| ()), [[0, 1, 2, 3]]);
    let listed = || across.map(|row| Group { devices: row.map(i64::from).to_vec() }).to_vec();
    assert_eq!(groups(|op| op.groups = listed()), across);
    assert_eq!(groups(|op| op.group_list = Some(GroupList { groups: listed() }.into())), across);
    let iota = IotaGroups { group_size: 2, sizes: vec![2, 2], order: vec![1, 0] };
    assert_eq!(groups(|op| op.iota_groups = Some(iota.into())), across);

    let along = |sizes: &[i64], devices: &[i64], axis, part| {
        let axes = sizes.iter().map(|&size| Axis { size }).collect();
        let mesh = Some(Mesh { axes, devices: devices.to_vec(), iota: None });
        let form = MeshGroups { mesh, axes: vec![AxisPart { axis, part }] };
        groups(|op| op.mesh_groups = Some(form.into()))
    };
    assert_eq!(along(&[2, 2], &[], 0, None), across);
    assert_eq!(along(&[2, 2], &[0, 2, 1, 3], 1, None), across);
    assert_eq!(along(&[4], &[], 0, Some(SubAxis { size_before: 1, size: 2 })), across);
}

#[test]
fn a_sum_is_a_reduce_scatter_only_if_each_device_keeps_another_piece() {
    let kind = |starts, is_also_returned: bool| {
        let module = program(|body| {
            let x = body.parameter(mebibyte());
            let sum = body.calling("all-reduce", &[x], &[ADD]);
            let own = body.own_rows(sum, starts);
            body.tuple(&[own, if is_also_returned { sum } else { x }]);
        });
        read(&module).unwrap().transfers.remove(0).kind
    };
    assert_eq!(kind([384, 128, 256, 0], false), "reduce-scatter");
    assert_eq!(kind([0, 0, 128, 128], false), "all-reduce");
    assert_eq!(kind([0, 128, 256, 384], true), "all-reduce");
}

#[test]
fn an_array_takes_whole_tiles_in_its_best_layout() {
    let cases: [(i32, &[i64], Amount); 6] = [
        (F32, &[9, 128], 16 * 128 * 4),
        (F32, &[1024, 3], 4 * 1024 * 4),
        (BF16, &[1, 128], 2 * 128 * 2),
        (F32, &[100, 100], 104 * 128 * 4),
        (F32, &[1025], 2048 * 4),
        (F32, &[0, 5], 0),
    ];
    for (dtype, sizes, bytes) in cases {
        let module = program(|body| _ = body.parameter(array(dtype, sizes)));
        assert_eq!(read(&module).unwrap().arguments[0].bytes, bytes, "{sizes:?}");
    }
}

#[test]
fn cheap_ops_beside_a_product_take_no_memory() {
    let module = program(|body| {
        let [x, w] = [(); 2].map(|()| body.parameter(mebibyte()));
        let scaled = body.like("multiply", &[x, x]);
        let hidden = body.dot(scaled, w);
        let hidden = body.like("tanh", &[hidden]);
        let narrow = body.op("slice", array(F32, &[512, 128]), &[w]);
        body.dot(hidden, narrow);
    });
    assert_eq!(temporaries(&read(&module).unwrap()), MIB);
}

#[test]
fn an_argument_on_the_host_takes_memory_only_while_it_is_fetched() {
    let mut module = program(|body| {
        let x = body.parameter(mebibyte());
        let fetched = body.custom("MoveToDevice", &[x]);
        body.op("reduce", array(F32, &[]), &[fetched]);
    });
    let sizes = |found: Summary| (found.arguments[0].bytes, temporaries(&found));
    assert_eq!(sizes(read(&module).unwrap()), (MIB, 0));
    let there =
        Shape { layout: Some(Layout { memory_space: 5, ..Layout::default() }), ..mebibyte() };
    module.signature = Some(Signature { arguments: vec![there], result: None });
    assert_eq!(sizes(read(&module).unwrap()), (0, MIB));
}

#[test]
fn a_move_to_where_an_array_already_is_changes_nothing() {
    let update = |is_placed: bool| {
        let mut module = program(|body| {
            let [weight, mean] = [(); 2].map(|()| body.parameter(mebibyte()));
            let gradient = body.dot(weight, weight);
            let mean = body.like("add", &[mean, gradient]);
            let weight = body.like("subtract", &[weight, mean]);
            let placed = |each| if is_placed { body.custom("MoveToDevice", &[each]) } else { each };
            let results = [weight, mean].map(placed);
            body.tuple(&results);
        });
        module.donors =
            Some(Donors { entries: [0, 1].map(|parameter| Donor { parameter }).into() });
        format!("{:?}", read(&module).unwrap())
    };
    assert_eq!(update(true), update(false));
}

#[test]
fn a_ragged_exchange_moves_whole_lanes() {
    let module = program(|body| {
        let [sent, room] = [64, 256].map(|rows| body.parameter(array(S32, &[rows, 1])));
        body.op("ragged-all-to-all", body.shape(room), &[sent, room]);
    });
    let found = read(&module).unwrap().transfers.remove(0);
    assert_eq!((found.bytes, found.moved_bytes), (256 * 4, 64 * 128 * 4));
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let module = program(|body| {
        let first = body.parameter(mebibyte());
        (0..10_000).fold(first, |x, _| body.dot(x, first));
    });
    assert!((MIB..=2 * MIB).contains(&temporaries(&read(&module).unwrap())));
}
