//! Modules put together by hand, as XLA would give them for four devices.

use prost::Message;
use xlaops_hlo::proto::*;
use xlaops_hlo::{Error, Summary, summarize};

pub const DEVICES: usize = 4;
pub const F32: i32 = 11;
pub const BF16: i32 = 16;
pub const S32: i32 = 4;
pub const PRED: i32 = 1;
const TUPLE: i32 = 13;

pub fn array(element_type: i32, sizes: &[i64]) -> Shape {
    Shape { element_type, dimensions: sizes.to_vec(), ..Shape::default() }
}

pub fn tuple(elements: Vec<Shape>) -> Shape {
    Shape { element_type: TUPLE, elements, ..Shape::default() }
}

/// One computation. An instruction's id is its position, and the last one is the root.
#[derive(Default)]
pub struct Body(Vec<Instruction>);

impl Body {
    pub fn op(&mut self, opcode: &str, shape: Shape, operands: &[i64]) -> i64 {
        let (id, opcode, operand_ids) = (self.0.len() as i64, opcode.into(), operands.to_vec());
        let shape = Some(shape);
        self.0.push(Instruction { id, opcode, shape, operand_ids, ..Instruction::default() });
        id
    }

    /// An op whose result has the shape of its first operand.
    pub fn like(&mut self, opcode: &str, operands: &[i64]) -> i64 {
        self.op(opcode, self.shape(operands[0]), operands)
    }

    pub fn last(&mut self) -> &mut Instruction {
        self.0.last_mut().unwrap()
    }

    pub fn shape(&self, id: i64) -> Shape {
        self.0[id as usize].shape.clone().unwrap()
    }

    pub fn parameter(&mut self, shape: Shape) -> i64 {
        let number = self.0.iter().filter(|each| each.opcode == "parameter").count();
        let id = self.op("parameter", shape, &[]);
        self.last().parameter_number = number as i64;
        id
    }

    pub fn tuple(&mut self, parts: &[i64]) -> i64 {
        self.op("tuple", tuple(parts.iter().map(|&each| self.shape(each)).collect()), parts)
    }

    pub fn part(&mut self, of: i64, index: usize) -> i64 {
        let id = self.op("get-tuple-element", self.shape(of).elements[index].clone(), &[of]);
        self.last().tuple_index = index as i64;
        id
    }

    pub fn dot(&mut self, left: i64, right: i64) -> i64 {
        let (a, b) = (self.shape(left), self.shape(right));
        let shape = array(a.element_type, &[a.dimensions[0], b.dimensions[1]]);
        let id = self.op("dot", shape, &[left, right]);
        let (left_contracting, right_contracting) = (vec![1], vec![0]);
        let dot = DotDimensions { left_contracting, right_contracting, ..Default::default() };
        self.last().dot = Some(dot.into());
        id
    }

    pub fn calling(&mut self, opcode: &str, operands: &[i64], called: &[i64]) -> i64 {
        let id = self.like(opcode, operands);
        self.last().called_ids = called.to_vec();
        id
    }

    pub fn custom(&mut self, target: &str, operands: &[i64]) -> i64 {
        let id = self.like("custom-call", operands);
        self.last().target = target.into();
        id
    }

    /// Each device's rows of a matrix, which start where `starts` says.
    pub fn own_rows(&mut self, matrix: i64, starts: [i32; DEVICES]) -> i64 {
        let table = self.op("constant", array(S32, &[DEVICES as i64]), &[]);
        self.last().literal = Some(Literal { s32s: starts.to_vec(), ..Literal::default() }.into());
        let device = self.op("partition-id", array(S32, &[]), &[]);
        let start = self.op("dynamic-slice", array(S32, &[1]), &[table, device]);
        let zero = self.op("constant", array(S32, &[]), &[]);
        let mut piece = self.shape(matrix);
        piece.dimensions[0] /= DEVICES as i64;
        self.op("dynamic-slice", piece, &[matrix, start, zero])
    }
}

/// Adds a computation and gives its id. The last one added is the entry.
pub fn add(module: &mut Module, fill: impl FnOnce(&mut Body)) -> i64 {
    let mut body = Body::default();
    fill(&mut body);
    let (id, root_id) = (module.computations.len() as i64, body.0.len() as i64 - 1);
    module.computations.push(Computation { instructions: body.0, id, root_id });
    module.entry_id = id;
    id
}

/// The id of the computation with which every module here starts, which adds two scalars.
pub const ADD: i64 = 0;

pub fn start() -> Module {
    let mut module = Module::default();
    add(&mut module, |body| {
        let scalars = [(); 2].map(|()| body.parameter(array(F32, &[])));
        body.like("add", &scalars);
    });
    module
}

pub fn program(fill: impl FnOnce(&mut Body)) -> Module {
    let mut module = start();
    add(&mut module, fill);
    module
}

pub fn read_bytes(bytes: &[u8]) -> Result<Summary, Error> {
    summarize(bytes, DEVICES)
}

pub fn read(module: &Module) -> Result<Summary, Error> {
    read_bytes(&module.encode_to_vec())
}

/// A loop of five steps that adds up sums of products, and around it one op of most other kinds.
pub fn rich() -> Module {
    let mut module = start();
    let matrix = || array(F32, &[128, 128]);
    let state = || tuple(vec![matrix(), matrix(), array(F32, &[5, 128, 128])]);
    let step = add(&mut module, |body| {
        let state = body.parameter(state());
        let [total, weight, stack] = [0, 1, 2].map(|index| body.part(state, index));
        let product = body.dot(weight, weight);
        let sum = body.calling("all-reduce", &[product], &[ADD]);
        body.last().metadata = Some(Metadata { name: b"transpose(jvp(f))".into(), frame: 2 });
        let total = body.like("add", &[total, sum]);
        let stack = body.like("dynamic-update-slice", &[stack, weight]);
        body.tuple(&[total, weight, stack]);
    });
    let goes_on = add(&mut module, |body| {
        body.parameter(state());
        body.op("constant", array(PRED, &[]), &[]);
    });
    let branch = add(&mut module, |body| {
        let x = body.parameter(matrix());
        body.like("collective-permute", &[x]);
        body.last().pairs = vec![Pair { source: 0, target: 1 }];
    });
    add(&mut module, |body| {
        let total = body.parameter(matrix());
        let piece = body.parameter(array(BF16, &[32, 128]));
        let index = body.parameter(array(S32, &[]));
        let whole = body.op("all-gather", array(BF16, &[128, 128]), &[piece]);
        body.last().dimensions = vec![0];
        body.last().iota_groups =
            Some(IotaGroups { group_size: 4, sizes: vec![2, 2], order: vec![1, 0] }.into());
        let weight = body.op("convert", matrix(), &[whole]);
        let stack = body.op("broadcast", array(F32, &[5, 128, 128]), &[index]);
        let state = body.tuple(&[total, weight, stack]);
        let state = body.calling("while", &[state], &[step, goes_on]);
        body.last().config = br#"{"known_trip_count": {"n": "5"}}"#.into();
        let total = body.part(state, 0);
        let away = body.custom("MoveToHost", &[total]);
        let back = body.custom("MoveToDevice", &[away]);
        let held = body.like("opt-barrier", &[back]);
        let chosen = body.op("conditional", matrix(), &[index, held, weight]);
        body.last().called_ids = vec![branch, branch];
        let kernel = body.custom("tpu_custom_call", &[chosen]);
        body.last().operand_aliases = vec![OperandAlias::default()];
        let sum = body.calling("all-reduce", &[kernel], &[ADD]);
        let own = body.own_rows(sum, [0, 32, 64, 96]);
        let scattered = body.calling("scatter", &[total, index, own], &[ADD]);
        let rows = body.like("ragged-all-to-all", &[own, own, index]);
        body.tuple(&[scattered, rows]);
    });
    module.aliases = Some(Aliases { entries: vec![Alias { result_index: vec![0], parameter: 0 }] });
    module.donors = Some(Donors { entries: vec![Donor { parameter: 1 }] });
    module.stack_frames = Some(StackFrames {
        functions: Vec::new(),
        files: vec![b"model.py".into()],
        locations: vec![
            Location { file: 1, line: 3, function: 0 },
            Location { file: 1, line: 7, function: 0 },
        ],
        frames: vec![Frame { location: 1, caller: 0 }, Frame { location: 2, caller: 1 }],
    });
    module
}
