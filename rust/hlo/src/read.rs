//! Reads XLA's module into a `Graph`, and checks every index on the way.

use std::collections::HashMap;

use crate::array::{self, Array};
use crate::graph::{Code, Graph, Op, OpId, Region, RegionId, Use, Value, ValueId};
use crate::proto::{Computation, Instruction, Module, Shape};
use crate::{Error, Result, codes, config, ensure, groups, places};

/// How deep loops, branches and calls may nest.
const MAX_DEPTH: usize = 64;
/// How many instructions and arrays a module may have once each call is inlined.
const MAX_SIZE: usize = 1 << 25;

struct Reader<'a> {
    module: &'a Module,
    computations: HashMap<i64, &'a Computation>,
    graph: Graph<'a>,
    groups: groups::Known,
    size: usize,
}

/// Where the instructions that are being read go.
#[derive(Clone, Copy)]
struct Scope {
    region: RegionId,
    depth: usize,
}

pub fn graph(module: &Module, devices: usize) -> Result<Graph<'_>> {
    let computations = module.computations.iter().map(|each| (each.id, each)).collect();
    let graph = Graph { devices, origins: places::Origins::new(module), ..Graph::default() };
    let mut reader = Reader { module, computations, graph, groups: Default::default(), size: 0 };
    reader.region(module.entry_id, Region { trips: Some(1), ..Region::default() }, 0)?;
    let mut graph = Graph { groups: reader.groups.into_list(), ..reader.graph };
    places::fill_in(&mut graph);
    Ok(graph)
}

fn shape(raw: &Instruction) -> Result<&Shape> {
    raw.shape.as_ref().ok_or_else(|| fault(raw, "has no shape"))
}

fn fault(raw: &Instruction, what: &str) -> Error {
    Error(format!("instruction {}, a {:.40}, {what}", raw.id, raw.opcode))
}

/// Newer ids hold their computation's in the upper half, which an operand's id may lack.
fn local(id: i64) -> u32 {
    id as u32
}

impl<'a> Reader<'a> {
    fn computation(&self, id: i64, depth: usize) -> Result<&'a Computation> {
        ensure(depth < MAX_DEPTH, || format!("calls and loops nest more than {MAX_DEPTH} deep"))?;
        let found = self.computations.get(&id).copied();
        found.ok_or_else(|| Error(format!("computation {id} is missing")))
    }

    fn region(&mut self, id: i64, region: Region, depth: usize) -> Result<RegionId> {
        let computation = self.computation(id, depth)?;
        let scope = Scope { region: self.graph.regions.len(), depth };
        self.graph.regions.push(region);
        let all = computation.instructions.iter();
        let mut parameters: Vec<_> = all.filter(|raw| raw.opcode == "parameter").collect();
        parameters.sort_by_key(|raw| raw.parameter_number);
        let mut arguments = Vec::new();
        for raw in parameters {
            let op = self.push(raw, Code::Parameter, Vec::new(), scope)?;
            arguments.push(self.graph.ops[op].results.clone());
        }
        let (parameters, roots) = (arguments.concat(), self.inline(id, &arguments, scope)?);
        for (index, &value) in parameters.iter().enumerate() {
            self.graph.values[value].index = index;
        }
        for (position, &value) in roots.iter().enumerate() {
            self.graph.values[value].uses.push(Use::Root(scope.region, position));
        }
        let region = &mut self.graph.regions[scope.region];
        (region.parameters, region.roots) = (parameters, roots);
        Ok(scope.region)
    }

    /// Adds a computation's ops to a region, and gives its results.
    fn inline(&mut self, id: i64, given: &[Vec<ValueId>], scope: Scope) -> Result<Vec<ValueId>> {
        let computation = self.computation(id, scope.depth)?;
        let mut done: HashMap<u32, (&Shape, Vec<ValueId>)> = HashMap::new();
        for raw in &computation.instructions {
            let operands = raw.operand_ids.iter().map(|&id| done.get(&local(id)));
            let operands: Vec<_> = operands
                .collect::<Option<_>>()
                .ok_or_else(|| fault(raw, "comes before one of its operands"))?;
            let flat = || operands.iter().flat_map(|(_, values)| values).copied().collect();
            let results = match raw.opcode.as_str() {
                "parameter" => given.get(raw.parameter_number as usize).cloned(),
                "tuple" => Some(flat()),
                "copy" | "add-dependency" | "domain" => operands.first().map(|each| each.1.clone()),
                "get-tuple-element" => operands.first().and_then(|(shape, values)| {
                    let (before, rest) =
                        shape.elements.split_at_checked(raw.tuple_index as usize)?;
                    let start: usize = before.iter().map(array::leaf_count).sum();
                    Some(values.get(start..start + array::leaf_count(rest.first()?))?.to_vec())
                }),
                "fusion" | "call" => {
                    let given: Vec<_> = operands.iter().map(|each| each.1.clone()).collect();
                    let inner = Scope { depth: scope.depth + 1, ..scope };
                    raw.called_ids.first().map(|&id| self.inline(id, &given, inner)).transpose()?
                }
                _ => Some(self.op(raw, flat(), scope)?),
            };
            let shape = shape(raw)?;
            let results = results.filter(|found| found.len() == array::leaf_count(shape));
            let results = results.ok_or_else(|| fault(raw, "does not fit its operands"))?;
            if let ("copy", &[value]) = (raw.opcode.as_str(), &results[..]) {
                places::note_constraint(&mut self.graph, raw, value);
            }
            self.size += 1 + results.len();
            ensure(self.size < MAX_SIZE, || format!("it has more than {MAX_SIZE} ops and arrays"))?;
            done.insert(local(raw.id), (shape, results));
        }
        let root = done.remove(&local(computation.root_id));
        Ok(root.ok_or_else(|| Error(format!("computation {id} has no root")))?.1)
    }

    fn op(
        &mut self,
        raw: &'a Instruction,
        inputs: Vec<ValueId>,
        at: Scope,
    ) -> Result<Vec<ValueId>> {
        let code = codes::code(raw)?;
        let mut groups = 0;
        if code.is_collective() {
            groups = self.groups.index(raw, self.graph.devices)?;
            if self.groups.get(groups).is_alone() && raw.opcode != "ragged-all-to-all" {
                return Ok(inputs);
            }
        }
        let id = self.push(raw, code, inputs, at)?;
        self.graph.ops[id].groups = groups;
        match code {
            Code::Loop | Code::Branch => self.inner_regions(id, at.depth + 1)?,
            _ => self.graph.ops[id].is_sum = self.adds(raw),
        }
        Ok(self.graph.ops[id].results.clone())
    }

    fn push(
        &mut self,
        raw: &'a Instruction,
        code: Code,
        inputs: Vec<ValueId>,
        at: Scope,
    ) -> Result<OpId> {
        let (graph, arrays) = (&mut self.graph, array::leaves(shape(raw)?)?);
        if !codes::has_arity(code, inputs.len(), arrays.len()) {
            return Err(fault(raw, "has the wrong number of operands or results"));
        }
        let op = graph.ops.len();
        for (position, &value) in inputs.iter().enumerate() {
            graph.values[value].uses.push(Use::Input(op, position));
        }
        let results = (graph.values.len()..).take(arrays.len()).collect();
        let value = |(index, array): (usize, Array)| Value { array, op, index, uses: Vec::new() };
        graph.values.extend(arrays.into_iter().enumerate().map(value));
        graph.regions[at.region].ops.push(op);
        graph.ops.push(Op {
            raw,
            code,
            inputs,
            results,
            within: at.region,
            regions: Vec::new(),
            place: graph.origins.place_of(raw),
            groups: 0,
            is_sum: false,
        });
        Ok(op)
    }

    fn inner_regions(&mut self, id: OpId, depth: usize) -> Result<()> {
        let Op { raw, code, .. } = self.graph.ops[id];
        let (inputs, results) =
            (self.graph.ops[id].inputs.clone(), self.graph.ops[id].results.len());
        let is_loop = code == Code::Loop;
        let trips = if is_loop { config::trip_count(self.module, raw) } else { Some(1) };
        // A branch's operands follow its index, each branch's in turn.
        let mut start = usize::from(!is_loop);
        let mut is_sound = !is_loop || raw.called_ids.len() == 2;
        for (k, &called) in raw.called_ids.iter().enumerate() {
            let empty = Region { owner: Some(id), trips, ..Region::default() };
            let region = self.region(called, empty, depth)?;
            self.graph.ops[id].regions.push(region);
            let region = &mut self.graph.regions[region];
            let taken = region.parameters.len();
            region.arguments = inputs.iter().skip(start).take(taken).copied().collect();
            is_sound &= region.roots.len() == if is_loop && k == 1 { 1 } else { results };
            is_sound &= region.arguments.len() == taken && (!is_loop || taken == inputs.len());
            start += if is_loop { 0 } else { taken };
        }
        if is_sound { Ok(()) } else { Err(fault(raw, "does not fit its computations")) }
    }

    fn adds(&self, raw: &Instruction) -> bool {
        let reducer = raw.called_ids.first().and_then(|id| self.computations.get(id));
        reducer.is_some_and(|each| each.instructions.iter().any(|raw| raw.opcode == "add"))
    }
}
