//! Whatever the bytes, reading gives a summary or an error. `make fuzz` raises `HLO_TRIALS`.

use crate::building::*;
use fastrand::Rng;
use prost::Message;
use xlaops_hlo::proto::*;
use xlaops_hlo::summarize;

#[rustfmt::skip]
const OPCODES: &[&str] = &[
    "parameter", "tuple", "get-tuple-element", "copy", "fusion", "call", "while", "conditional",
    "constant", "iota", "partition-id", "add", "multiply", "divide", "remainder", "convert",
    "broadcast", "reshape", "transpose", "slice", "dynamic-slice", "dynamic-update-slice", "pad",
    "gather", "scatter", "dot", "convolution", "ragged-dot", "reduce", "sort", "opt-barrier",
    "all-gather", "all-reduce", "reduce-scatter", "all-to-all", "ragged-all-to-all",
    "collective-permute", "custom-call",
];

fn trials() -> u64 {
    std::env::var("HLO_TRIALS").map_or(2000, |text| text.parse().unwrap())
}

fn refused(module: &Module, phrase: &str) {
    let message = read(module).unwrap_err().to_string();
    assert!(message.contains(phrase), "{message}");
}

fn with_op(opcode: &str, change: impl FnOnce(&mut Instruction)) -> Module {
    program(|body| {
        let x = body.parameter(array(F32, &[8, 8]));
        body.like(opcode, &[x]);
        change(body.last());
    })
}

#[test]
fn a_broken_instruction_is_named() {
    refused(&with_op("negate", |op| op.operand_ids = vec![1]), "before one of its operands");
    refused(&with_op("negate", |op| op.shape = None), "has no shape");
    refused(&with_op("dot", |_| ()), "wrong number of operands");
    refused(&with_op("get-tuple-element", |op| op.tuple_index = -1), "does not fit its operands");
    refused(&with_op("while", |_| ()), "does not fit its computations");
    refused(&with_op("call", |op| op.called_ids = vec![9]), "computation 9 is missing");
    refused(&with_op("call", |op| op.called_ids = vec![1]), "nest more than 64 deep");
    refused(&with_op("negate", |op| op.shape = Some(array(999, &[]))), "999 is unknown");
    for sizes in [&[-1][..], &[i64::MAX; 3], &[1; 65]] {
        refused(&with_op("negate", |op| op.shape = Some(array(F32, sizes))), "or is too large");
    }
    let elsewhere = Metadata { frame: 1, ..Metadata::default() };
    refused(&with_op("negate", |op| op.metadata = Some(elsewhere)), "frame is missing");
}

#[test]
fn what_we_would_misread_is_refused() {
    refused(&with_op("all-gather-start", |_| ()), "may be a collective");
    refused(&with_op("new-op", |op| op.groups = vec![Group::default()]), "may be a collective");
    refused(&with_op("custom-call", |op| op.target = "Sharding".into()), "not partitioned");
    let beyond = vec![Group { devices: vec![0, 4] }];
    refused(&with_op("all-to-all", |op| op.groups = beyond), "do not fit 4 devices");
    let vast = IotaGroups { group_size: 1, sizes: vec![1 << 40], order: vec![] };
    refused(&with_op("all-to-all", |op| op.iota_groups = Some(vast.into())), "do not fit");
}

#[test]
fn a_broken_module_is_refused() {
    refused(&Module::default(), "computation 0 is missing");
    assert!(read_bytes(b"HloModule text").is_err());
    let mut module = rich();
    module.aliases.as_mut().unwrap().entries[0].parameter = 3;
    refused(&module, "cannot take the place of argument 3");
    let mut module = rich();
    module.stack_frames.as_mut().unwrap().frames[0].caller = 2;
    refused(&module, "stack frame is broken");
    for devices in [0, usize::MAX] {
        assert!(summarize(&rich().encode_to_vec(), devices).is_err());
    }
}

fn number(rng: &mut Rng) -> i64 {
    let edges = [-1, 128, 1 << 31, 1 << 62, i64::MIN, i64::MAX];
    if rng.u8(..4) == 0 { rng.choice(edges).unwrap() } else { rng.i64(0..6) }
}

fn numbers(rng: &mut Rng) -> Vec<i64> {
    (0..rng.usize(..4)).map(|_| number(rng)).collect()
}

fn spoil(op: &mut Instruction, rng: &mut Rng) {
    match rng.u8(..16) {
        0..4 => op.opcode = (*rng.choice(OPCODES).unwrap()).into(),
        4 | 5 => op.operand_ids = (0..rng.usize(..4)).map(|_| rng.i64(0..=op.id)).collect(),
        6 => op.shape = Some(array(rng.i32(..20).rem_euclid(20), &numbers(rng))),
        7 => op.shape = Some(tuple(vec![array(F32, &numbers(rng)); rng.usize(..3)])),
        8 => op.called_ids = numbers(rng),
        9 => (op.parameter_number, op.tuple_index) = (number(rng), number(rng)),
        10 => op.dimensions = numbers(rng),
        11 => {
            let [left_contracting, right_contracting, left_batch, right_batch] =
                [(); 4].map(|()| numbers(rng));
            let dot =
                DotDimensions { left_contracting, right_contracting, left_batch, right_batch };
            op.dot = Some(dot.into());
        }
        12 => {
            let (sizes, order) = (numbers(rng), numbers(rng));
            op.iota_groups = Some(IotaGroups { group_size: number(rng), sizes, order }.into());
        }
        13 => {
            let axes = numbers(rng).into_iter().map(|size| Axis { size }).collect();
            let mesh = Some(Mesh { axes, ..Mesh::default() });
            let part = rng.bool().then(|| SubAxis { size_before: number(rng), size: number(rng) });
            let axes = vec![AxisPart { axis: number(rng), part }; rng.usize(..3)];
            op.mesh_groups = Some(MeshGroups { mesh, axes }.into());
        }
        14 => {
            let alias = OperandAlias { result_index: numbers(rng), operand: number(rng) };
            op.operand_aliases.push(alias);
        }
        _ => op.config = format!(r#"{{"known_trip_count": {{"n": {}}}}}"#, number(rng)).into(),
    }
}

/// Reads a spoilt module for each seed. Unless many are read and many refused, it has shown little.
fn never_panics(spoilt: impl Fn(&mut Rng) -> Vec<u8>) {
    let is_read = |&seed: &u64| {
        let bytes = spoilt(&mut Rng::with_seed(seed));
        let outcome = std::panic::catch_unwind(|| read_bytes(&bytes).is_ok());
        outcome.unwrap_or_else(|_| panic!("with the seed {seed}"))
    };
    let share = (0..trials()).filter(is_read).count() as f64 / trials() as f64;
    assert!((0.05..0.95).contains(&share), "{share} of the modules were read");
}

#[test]
fn spoilt_instructions_cause_no_panic() {
    never_panics(|rng| {
        let mut module = rich();
        for _ in 0..rng.usize(1..5) {
            let all = module.computations.iter_mut().flat_map(|each| &mut each.instructions);
            spoil(rng.choice(all.collect::<Vec<_>>()).unwrap(), rng);
        }
        module.encode_to_vec()
    });
}

#[test]
fn spoilt_bytes_cause_no_panic() {
    let sound = rich().encode_to_vec();
    never_panics(|rng| {
        let mut bytes = sound.clone();
        bytes[rng.usize(..sound.len())] = rng.u8(..);
        bytes.truncate(if rng.u8(..8) == 0 { rng.usize(..sound.len()) } else { sound.len() });
        bytes
    });
}
