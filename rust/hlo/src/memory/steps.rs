//! A region after fusion: steps that read buffers and make buffers.

use std::collections::HashMap;

use super::casts::Casts;
use super::fusion::{Fusion, TINY, is_cheap};
use crate::graph::{Code, Graph, Op, OpId, RegionId, ValueId};
use crate::{Amount, products};

pub type BufferId = usize;
pub type StepId = usize;

/// The most operands that a fusion may have.
const MAX_READS: usize = 64;

#[derive(Clone, Copy)]
pub struct Buffer {
    pub bytes: Amount,
    pub value: ValueId,
    /// It holds its float32 value as bfloat16.
    pub is_narrowed: bool,
    /// None for a parameter or a large constant.
    pub maker: Option<StepId>,
}

/// What a step means for the overlap of transfers with compute.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Brief,
    /// A product or a kernel.
    Long,
    /// A collective, or a move to or from the host.
    Transfer,
    /// A loop, a branch or a barrier.
    Boundary,
}

#[derive(Default)]
pub struct Step {
    /// Its product if it has one, and otherwise its last op.
    pub op: OpId,
    pub reads: Vec<BufferId>,
    pub makes: Vec<BufferId>,
    /// Each buffer that it makes, with one that it could write over if nothing later reads that.
    pub reuses: Vec<(BufferId, BufferId)>,
    /// It only fetches or fills, so that nothing is gained by running it early.
    pub is_preparation: bool,
    /// It casts a loop's input to bfloat16. Its `op` made that input, and only names its line.
    pub is_early_cast: bool,
    pub role: Role,
    /// The bytes that pass between the memory and the core.
    pub moved: Amount,
}

#[derive(Default)]
pub struct Steps {
    pub buffers: Vec<Buffer>,
    /// Each step comes after those whose buffers it reads.
    pub steps: Vec<Step>,
    pub parameters: Vec<BufferId>,
    pub roots: Vec<BufferId>,
    /// The arrays that are compiled into the program, and so are in memory for as long as it runs.
    pub constants: Vec<BufferId>,
}

#[derive(Clone, Copy)]
struct Read {
    buffer: BufferId,
    /// The bytes that are read, which are fewer than the buffer's if it is sliced.
    bytes: Amount,
    access: Access,
}

/// Which elements of a buffer are read for one element of a result. A step can write over a buffer
/// only if nothing reads an element after the step has written to its place.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// The one at the same index.
    Elementwise,
    /// One, by way of this transpose. The compiler can give the result the layout that undoes it.
    Transposed(OpId),
    /// One of a dynamic slice, as when a loop adds to its own part of an array.
    Sliced,
    /// Any others, as in a stencil or a product.
    Scattered,
}

/// The buffers that a value is computed from, or the one in which it is stored.
#[derive(Clone, Default)]
struct Form {
    reads: Vec<Read>,
    stored: Option<BufferId>,
    product: Option<OpId>,
}

struct Builder<'a> {
    graph: &'a Graph<'a>,
    casts: &'a Casts,
    fusion: &'a Fusion,
    forms: HashMap<ValueId, Form>,
    early_casts: HashMap<ValueId, Form>,
    built: Steps,
}

pub fn of(graph: &Graph, casts: &Casts, fusion: &Fusion, region: RegionId) -> Steps {
    let (forms, early_casts, built) = Default::default();
    let mut builder = Builder { graph, casts, fusion, forms, early_casts, built };
    let region = &graph.regions[region];
    for &value in &region.parameters {
        let buffer = builder.buffer(value, None, casts.is_narrowed(value));
        builder.forms.insert(value, builder.stored(buffer));
        builder.built.parameters.push(buffer);
    }
    region.ops.iter().for_each(|&op| builder.add(op));
    let roots = region.roots.iter().map(|root| builder.forms[root].stored);
    let roots = roots.map(|stored| stored.expect("no root is fused")).collect();
    Steps { roots, ..builder.built }
}

impl Builder<'_> {
    fn add(&mut self, id: OpId) {
        let op = &self.graph.ops[id];
        match op.code {
            Code::Parameter => {}
            Code::Constant if op.results.iter().any(|&v| self.graph.array(v).bytes() > TINY) => {
                for &value in &op.results {
                    let buffer = self.buffer(value, None, false);
                    self.forms.insert(value, self.stored(buffer));
                    self.built.constants.push(buffer);
                }
            }
            Code::Barrier => self.barrier(id),
            Code::Loop => self.repeat(id),
            Code::Reshape | Code::Convert if self.keeps_its_bytes(op) => {
                self.forms.insert(op.results[0], self.forms[&op.inputs[0]].clone());
            }
            _ => {
                if op.code == Code::Update {
                    self.store_if_overwritten(op.inputs[1], op.inputs[0]);
                }
                let form = self.combined(id, op.inputs.iter().map(|input| &self.forms[input]));
                match op.results[..] {
                    [value] if !self.stores(value, &form) => drop(self.forms.insert(value, form)),
                    _ => self.store(id, &form, &op.results),
                }
            }
        }
    }

    /// Whether a reshape or a cast has a stored operand that already is its result.
    fn keeps_its_bytes(&self, op: &Op) -> bool {
        let is_same = op.code == Code::Reshape || self.casts.is_narrowed(op.inputs[0]);
        is_same && self.forms[&op.inputs[0]].stored.is_some()
    }

    /// An update that is computed from other parts of its target must be complete before any of it
    /// is written.
    fn store_if_overwritten(&mut self, update: ValueId, target: ValueId) {
        let (form, target) = (self.forms[&update].clone(), self.forms[&target].stored);
        let clashes = |read: &Read| Some(read.buffer) == target && read.access == Access::Scattered;
        if form.reads.iter().any(clashes) {
            self.store(self.graph.values[update].op, &form, &[update]);
        }
    }

    fn stores(&self, value: ValueId, form: &Form) -> bool {
        let held = form.reads.iter().map(|read| match self.built.buffers[read.buffer] {
            Buffer { maker: Some(_), bytes, .. } => bytes,
            Buffer { value, .. } if self.is_resident(value) => 0,
            _ => read.bytes,
        });
        form.reads.len() > MAX_READS || self.fusion.stores(self.graph, value, held.sum())
    }

    /// Whether a parameter stays as it is, whoever reads it.
    fn is_resident(&self, parameter: ValueId) -> bool {
        let Op { within, code, .. } = *self.graph.maker(parameter);
        code == Code::Constant
            || self.graph.loop_of(within).is_none()
            || self.graph.original(parameter).is_some()
    }

    fn combined<'f>(&self, id: OpId, inputs: impl Iterator<Item = &'f Form>) -> Form {
        let op = &self.graph.ops[id];
        let mut form =
            Form { product: (op.code == Code::Product).then_some(id), ..Form::default() };
        for (position, input) in inputs.enumerate() {
            form.product = form.product.or(input.product);
            form.reads.extend(input.reads.iter().map(|&read| self.through(id, position, read)));
        }
        form.reads.sort_by_key(|read| read.buffer);
        form.reads.dedup_by(|other, kept| {
            let is_same = other.buffer == kept.buffer;
            if is_same {
                kept.bytes = kept.bytes.max(other.bytes);
                if kept.access != other.access {
                    kept.access = Access::Scattered;
                }
            }
            is_same
        });
        form
    }

    fn through(&self, id: OpId, position: usize, read: Read) -> Read {
        let op = &self.graph.ops[id];
        let elements = |value| self.graph.array(value).elements().max(1);
        let bytes = match op.code {
            Code::Slice | Code::DynamicSlice | Code::Gather if position == 0 => {
                read.bytes / (elements(op.inputs[0]) / elements(op.results[0])).max(1)
            }
            Code::Update | Code::Scatter if position == 0 => 0,
            Code::RaggedProduct if position == 1 => {
                let (reached, groups) = products::groups_reached(self.graph, op);
                read.bytes / groups * reached
            }
            _ if op.aliases().any(|(_, input)| input == op.inputs[position]) => 0,
            _ => read.bytes,
        };
        let access = match (op.code, read.access) {
            (Code::Elementwise | Code::Convert | Code::Reshape | Code::AllReduce, _) => read.access,
            (Code::Broadcast, _) if elements(op.inputs[0]) == elements(op.results[0]) => {
                read.access
            }
            (Code::Transpose, Access::Elementwise | Access::Transposed(_)) => {
                Access::Transposed(id)
            }
            (Code::DynamicSlice, Access::Elementwise) => Access::Sliced,
            _ => Access::Scattered,
        };
        Read { bytes, access, ..read }
    }

    /// Adds the step that makes these values.
    fn store(&mut self, id: OpId, form: &Form, results: &[ValueId]) {
        let op = &self.graph.ops[id];
        let mut step = self.step(id, form);
        let pairs = overwritten(self.graph, op);
        for &value in results {
            let made =
                self.buffer(value, Some(self.built.steps.len()), self.casts.is_narrowed(value));
            let in_place = pairs.get(&value).and_then(|input| self.forms[input].stored);
            let elementwise = form
                .reads
                .iter()
                .filter(|read| matches!(read.access, Access::Elementwise | Access::Transposed(_)));
            let size = |buffer: BufferId| self.built.buffers[buffer].bytes;
            let fitting =
                elementwise.map(|read| read.buffer).filter(|&each| size(each) == size(made));
            step.reuses.extend(in_place.into_iter().chain(fitting).map(|old| (made, old)));
            step.moved += match op.code {
                Code::Update => self.graph.array(op.inputs[1]).bytes(),
                _ if pairs.contains_key(&value) => 0,
                _ => size(made),
            };
            step.makes.push(made);
            self.forms.insert(value, self.stored(made));
        }
        self.built.steps.push(step);
    }

    /// A barrier copies nothing. It makes an empty buffer, on which the users of its results depend.
    fn barrier(&mut self, id: OpId) {
        let op = &self.graph.ops[id];
        let Some(&first) = op.results.first() else { return };
        let form = self.combined(id, op.inputs.iter().map(|input| &self.forms[input]));
        let passed = self.buffer(first, Some(self.built.steps.len()), false);
        self.built.buffers[passed].bytes = 0;
        self.built.steps.push(Step { makes: vec![passed], moved: 0, ..self.step(id, &form) });
        for (input, &result) in op.inputs.iter().zip(&op.results) {
            let mut form = self.stored(self.forms[input].stored.expect("a barrier fuses nothing"));
            form.reads.extend(self.stored(passed).reads);
            self.forms.insert(result, form);
        }
    }

    fn repeat(&mut self, id: OpId) {
        let op = &self.graph.ops[id];
        let (mut inputs, mut carried, mut invariant) = (Vec::new(), Vec::new(), Vec::new());
        for (position, (&input, &result)) in op.inputs.iter().zip(&op.results).enumerate() {
            let is_cast = self.casts.is_early(id, position);
            let form =
                if is_cast { self.early_cast(id, input) } else { self.forms[&input].clone() };
            if self.graph.is_invariant(op, position) {
                invariant.extend(form.stored);
                self.forms.insert(result, form.clone());
            } else {
                carried.push(result);
            }
            inputs.push(form);
        }
        self.store(id, &self.combined(id, inputs.iter()), &carried);
        if let Some(step) = self.built.steps.last_mut() {
            step.reuses.retain(|(_, old)| !invariant.contains(old));
        }
    }

    fn early_cast(&mut self, id: OpId, value: ValueId) -> Form {
        if !self.early_casts.contains_key(&value) {
            let cast = self.buffer(value, Some(self.built.steps.len()), true);
            let mut step = self.step(id, &self.forms[&value]);
            step.moved += self.built.buffers[cast].bytes;
            let op = self.graph.values[value].op;
            self.built.steps.push(Step {
                op,
                makes: vec![cast],
                is_preparation: true,
                is_early_cast: true,
                role: Role::Brief,
                ..step
            });
            self.early_casts.insert(value, self.stored(cast));
        }
        self.early_casts[&value].clone()
    }

    fn step(&self, id: OpId, form: &Form) -> Step {
        let code = self.graph.ops[id].code;
        let fetches = matches!(code, Code::Constant | Code::AllGather | Code::ToDevice);
        let role = match code {
            _ if form.product.is_some() => Role::Long,
            Code::Kernel | Code::RaggedProduct => Role::Long,
            Code::ToHost | Code::ToDevice => Role::Transfer,
            _ if code.is_collective() => Role::Transfer,
            Code::Loop | Code::Branch | Code::Barrier => Role::Boundary,
            _ => Role::Brief,
        };
        Step {
            role,
            op: form.product.unwrap_or(id),
            reads: form.reads.iter().map(|read| read.buffer).collect(),
            is_preparation: form.product.is_none() && (fetches || is_cheap(code)),
            moved: form.reads.iter().map(|read| read.bytes).sum(),
            ..Step::default()
        }
    }

    fn buffer(&mut self, value: ValueId, maker: Option<StepId>, is_narrowed: bool) -> BufferId {
        let array = self.graph.array(value);
        let bytes = if is_narrowed { array.as_bfloat16().footprint() } else { array.footprint() };
        self.built.buffers.push(Buffer { bytes, value, is_narrowed, maker });
        self.built.buffers.len() - 1
    }

    fn stored(&self, buffer: BufferId) -> Form {
        let read =
            Read { buffer, bytes: self.built.buffers[buffer].bytes, access: Access::Elementwise };
        Form { reads: vec![read], stored: Some(buffer), product: None }
    }
}

/// For each result that is written in place, the input that it is written over.
pub fn overwritten(graph: &Graph, op: &Op) -> HashMap<ValueId, ValueId> {
    let results = op.results.iter().copied();
    match op.code {
        Code::Update | Code::Scatter | Code::Loop => results.zip(op.inputs.clone()).collect(),
        Code::Branch => {
            let mut inputs = op.inputs.clone();
            let mut like = |result| {
                let is_like =
                    |&input: &ValueId| graph.array(input).has_type_of(graph.array(result));
                let found = *inputs.iter().find(|input| is_like(input))?;
                inputs.retain(|&input| input != found);
                Some((result, found))
            };
            results.filter_map(&mut like).collect()
        }
        Code::Other if op.raw.opcode == "sort" => results.zip(op.inputs.clone()).collect(),
        Code::Exchange if op.raw.opcode == "ragged-all-to-all" => {
            results.zip(op.inputs.iter().skip(1).copied()).collect()
        }
        _ => op.aliases().collect(),
    }
}
