//! Draws a call and perhaps damages it. It must then be refused with nothing written, or be right.
//!
//! The tests draw from a seed, and the fuzzer from its input.

use std::ptr;
use std::sync::LazyLock;

use xlaops_interop::ffi::{HANDLERS, abi};

use crate::mock::{Call, POOLS, Parts, Tensor};

/// Gives a number below its argument.
pub type Draw<'a> = &'a mut dyn FnMut(usize) -> usize;

/// XLA's codes for a dtype of each width.
const DTYPES: [(i32, usize); 5] = [(6, 1), (16, 2), (11, 4), (15, 8), (18, 16)];
const WILD: [i64; 8] = [-1, 0, 1, 2, 7, i32::MAX as i64, i64::MAX, i64::MIN];

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Right,
    Refused,
    /// Damage can make another valid call, such as one with other dimensions.
    RanDamaged,
}

struct Groups {
    members: Vec<usize>,
    size: usize,
}

pub fn trial(draw: Draw) -> Outcome {
    let (kind, size) = (draw(3), 1 + draw(6));
    let mut members: Vec<usize> = (0..size * (1 + draw(3))).collect();
    (1..members.len()).for_each(|last| members.swap(last, draw(last + 1)));
    let groups = Groups { members, size };
    let (mut call, expected) =
        if kind == 2 { ragged(&groups, draw) } else { dense(kind == 0, &groups, draw) };
    call.attributes.push(("members", groups.members.iter().map(|&id| id as i64).collect()));
    call.attributes.push(("group_size", vec![size as i64]));
    call.pool = POOLS[draw(POOLS.len())];

    let damage = draw(6);
    if damage == 5 {
        damage_call(&mut call, draw);
    }
    let before = call.tensors.clone();
    let outcome = call.run(HANDLERS[kind].1, |parts| {
        if damage == 4 {
            damage_frame(parts, draw);
        }
    });
    let unchanged = before.len().saturating_sub(usize::from(outcome.is_ok()));
    assert!((0..unchanged).all(|index| before[index].bytes == call.tensors[index].bytes));
    match outcome {
        Ok(()) if damage >= 4 => Outcome::RanDamaged,
        Ok(()) => {
            assert!(*call.tensors[unchanged].bytes == *expected, "{:?}", call.attributes);
            Outcome::Right
        }
        Err((code, message)) => {
            assert!(damage >= 4 && code != abi::INTERNAL, "{message}");
            Outcome::Refused
        }
    }
}

fn tensor((dtype, width): (i32, usize), shape: &[usize], salt: usize) -> Tensor {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        (0..1 << 23).map(|index: u32| (index.wrapping_mul(0x9E37_79B9) >> 24) as u8).collect()
    });
    let bytes = PATTERN[salt..][..width * shape.iter().product::<usize>()].into();
    Tensor { dtype, shape: shape.iter().map(|&size| size as i64).collect(), bytes }
}

/// Now and then it is long enough for the copy to invite helpers.
fn last_size(bytes_without: usize, draw: Draw) -> usize {
    if draw(64) == 63 { (1 << 19) / bytes_without.max(1) + 1 } else { 1 + draw(40) }
}

fn dense(splits: bool, Groups { members, size }: &Groups, draw: Draw) -> (Call, Vec<u8>) {
    let (dtype, rank) = (DTYPES[draw(DTYPES.len())], 1 + draw(3));
    let (split, concat) = (draw(rank), draw(rank));
    let mut block: Vec<usize> = (1..rank).map(|_| [1, 2, 3, 5, 0][draw(5)]).collect();
    block.push(last_size(dtype.1 * members.len() * size * block.iter().product::<usize>(), draw));
    if block.contains(&0) {
        block[rank - 1] %= 100;
    }
    let grown = |dimension: Option<usize>| -> Vec<usize> {
        let sizes = (0..rank).map(|d| block[d] * if dimension == Some(d) { *size } else { 1 });
        [members.len()].into_iter().chain(sizes).collect()
    };
    let (from, to) = (grown(splits.then_some(split)), grown(Some(concat)));
    let (input, result) = (tensor(dtype, &from, 0), tensor(dtype, &to, 99));

    let offset = |shape: &[usize], replica: usize, element: usize, moved: usize, by: usize| {
        let place = |d: usize| element / block[d + 1..].iter().product::<usize>() % block[d];
        let index = |d: usize| place(d) + if d == moved { by * block[d] } else { 0 };
        dtype.1 * (0..rank).fold(replica, |offset, d| offset * shape[d + 1] + index(d))
    };
    let (mut expected, run) = (result.bytes.to_vec(), dtype.1 * block[rank - 1]);
    for (group, (i, j)) in pairs(members, *size) {
        for element in (0..block.iter().product()).step_by(block[rank - 1].max(1)) {
            let source = offset(&from, group[i], element, split, if splits { j } else { 0 });
            let target = offset(&to, group[j], element, concat, i);
            expected[target..][..run].copy_from_slice(&input.bytes[source..][..run]);
        }
    }
    let attributes =
        vec![("split_dimension", vec![split as i64]), ("concat_dimension", vec![concat as i64])];
    (Call { tensors: vec![input, result], attributes, pool: POOLS[0] }, expected)
}

/// Each group, with each position of a sender and of a receiver in it.
fn pairs(members: &[usize], size: usize) -> impl Iterator<Item = (&[usize], (usize, usize))> {
    let positions = move |pair: usize| (pair / size, pair % size);
    members.chunks(size).flat_map(move |group| (0..size * size).map(move |k| (group, positions(k))))
}

fn ragged(Groups { members, size }: &Groups, draw: Draw) -> (Call, Vec<u8>) {
    let (dtype, replicas, per_member) = (DTYPES[draw(DTYPES.len())], members.len(), 1 + draw(2));
    let (slices, operand_rows, output_rows) = (size * per_member, 1 + draw(9), 1 + draw(30));
    let columns = last_size(dtype.1 * replicas * output_rows.max(operand_rows), draw);
    let (row, shape) = (dtype.1 * columns, [replicas, output_rows, columns]);
    let operand = tensor(dtype, &[replicas, operand_rows, columns], 0);
    let background = tensor(dtype, &[shape, [1, 1 + draw(5), columns]][draw(2)], 7);
    let result = tensor(dtype, &shape, 99);

    let mut expected = background.bytes.repeat(result.bytes.len() / background.bytes.len() + 1);
    expected.truncate(result.bytes.len());
    let (mut vectors, mut filled) = (vec![vec![0; replicas * slices]; 4], vec![0; replicas]);
    for (group, (i, j)) in pairs(members, *size) {
        let (sender, receiver) = (group[i], group[j]);
        for k in 0..per_member {
            let (from, to) = (draw(operand_rows), output_rows.min(filled[receiver] + draw(3)));
            let rows = draw(4).min(operand_rows - from).min(output_rows - to);
            filled[receiver] = to + rows;
            for (vector, value) in vectors.iter_mut().zip([from, rows, to]) {
                vector[sender * slices + j * per_member + k] = value as i32;
            }
            vectors[3][receiver * slices + i * per_member + k] = rows as i32;
            let sent = &operand.bytes[(sender * operand_rows + from) * row..][..rows * row];
            expected[(receiver * output_rows + to) * row..][..sent.len()].copy_from_slice(sent);
        }
    }
    let vectors = vectors.iter().map(|vector| Tensor {
        bytes: vector.iter().flat_map(|value: &i32| value.to_ne_bytes()).collect(),
        ..tensor((abi::INT32, 4), &[replicas, slices], 0)
    });
    let tensors = [operand, background].into_iter().chain(vectors).chain([result]).collect();
    (Call { tensors, attributes: Vec::new(), pool: POOLS[0] }, expected)
}

/// What a program could ask of XLA. Each buffer stays as large as its type says.
fn damage_call(Call { tensors, attributes, .. }: &mut Call, draw: Draw) {
    let (which, wild) = (draw(tensors.len()), WILD[draw(WILD.len())]);
    let attribute = draw(attributes.len());
    let values = &mut attributes[attribute].1;
    match draw(8) {
        0 => drop(tensors.remove(which)),
        1 => drop(attributes.remove(attribute)),
        2 => values.resize(draw(values.len() + 2), wild),
        3 => {
            let index = draw(values.len());
            values[index] = wild;
        }
        4 | 5 => {
            let shape: Vec<usize> = (0..draw(5)).map(|_| draw(7)).collect();
            tensors[which] = tensor(DTYPES[draw(DTYPES.len())], &shape, 0);
        }
        _ => {
            for tensor in tensors.iter_mut().filter(|tensor| tensor.dtype == abi::INT32) {
                for number in tensor.bytes.as_chunks_mut().0 {
                    if draw(4) == 1 {
                        *number = [wild as i32, draw(40) as i32][draw(2)].to_ne_bytes();
                    }
                }
            }
        }
    }
}

/// What only a broken XLA would do, short of lying about how much memory a pointer leads to.
fn damage_frame(Parts { frame, api, buffers, arrays }: Parts, draw: Draw) {
    static OTHER_KINDS: [[i32; 8]; 3] = [[0; 8], [2; 8], [4; 8]];
    static IMPOSSIBLE: [[i64; 2]; 3] = [[-1, 1], [i64::MAX, 2], [1 << 40, 1 << 40]];
    let (first, last) = (buffers[0].data, buffers.len() - 1);
    let (buffer, array) = (&mut buffers[draw(last + 1)], &mut arrays[draw(arrays.len())]);
    match draw(18) {
        0 => api.start.version.major += 1,
        1 => api.start.version.minor = draw(10) as i32,
        2 => api.start.header.size = size_of::<abi::ApiStart>(),
        3 => (api.schedule, api.count_threads) = (None, api.count_threads.filter(|_| draw(2) == 0)),
        4 => frame.start.header.size = size_of::<abi::FrameStart>(),
        5 => frame.stage = draw(6) as i32,
        6 => frame.operands.count = [-1, 0, i64::MAX][draw(3)],
        7 => frame.results.items = ptr::null(),
        8 => frame.attributes.kinds = OTHER_KINDS[draw(3)].as_ptr(),
        9 => frame.operands.kinds = OTHER_KINDS[draw(3)].as_ptr(),
        10 => buffer.header.size = draw(size_of::<abi::Buffer>()),
        11 => buffer.dtype = [0, 17, 21, 32, 1000, -1][draw(6)],
        12 => buffer.data = ptr::null_mut(),
        13 => buffer.rank = [-1, i64::MAX][draw(2)],
        14 => (buffer.rank, buffer.sizes) = (2, IMPOSSIBLE[draw(3)].as_ptr()),
        15 => array.values = [ptr::null(), array.values.wrapping_byte_add(1)][draw(2)],
        16 => array.dtype = abi::INT32,
        _ => buffers[last].data = first,
    }
}
