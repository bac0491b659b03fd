//! `xlaops.host.reshard`, once Python has turned its shardings into numbers.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use xlaops_copy::{Threads, Tuning};
use xlaops_core::limits::{MAX_RANK, MAX_REPLICAS};
use xlaops_core::reshard::{Reshard, ShardsMemory, Strided, TargetsMemory};
use xlaops_core::{Argument, Error, Result};

use super::buffers::{self, Stacked};
use super::{Array, Sizes, Value, op_named};
use crate::convert::{Converter, Sequence};
use crate::errors::{describe, past_limit, raised, raised_in_call, wrong_type};

/// The sizes of a mesh, the parts of each entry of a spec, and the mesh axes that the spec names.
type Sharding<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>, Vec<usize>);

#[pyfunction]
pub fn reshard<'py>(
    shards: &Bound<'py, PyAny>,
    source: Sharding<'py>,
    target: Sharding<'py>,
    out: Value<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, op) = (shards.py(), op_named("HostReshard"));
    let refused = |error| raised(py, op.name, error);
    let shards = Shards::read(shards).map_err(refused)?;
    let mut converter = Converter::new(op, None);
    converter.arguments.push(Argument::Tensor(buffers::tensor(&shards.dtype, &shards.shape)));
    converter.convert(&[source.0, source.1, target.0, target.1].map(Some)).map_err(refused)?;
    let plan = op
        .plan_reshard(&converter.arguments, shards.count, [&source.2, &target.2])
        .map_err(|error| raised_in_call(py, op, &converter.arguments, error))?;
    let targets = Targets::read(out.clone(), &plan, &shards.dtype).map_err(refused)?;
    shards.copy(&plan, &targets).map_err(refused)?;
    Ok(out.unwrap_or_else(|| targets.arrays[0].clone().into_any()))
}

/// The shards of the source, in one stacked array or in one array each.
struct Shards<'py> {
    arrays: Vec<Array<'py>>,
    dtype: Bound<'py, PyArrayDescr>,
    shape: Sizes<usize>,
    /// Of each array.
    strides: Vec<Sizes<isize>>,
    count: usize,
    is_stacked: bool,
}

impl<'py> Shards<'py> {
    fn read(value: &Bound<'py, PyAny>) -> Result<Self> {
        let Some(items) = Sequence::of(value) else {
            let Stacked { array, replicas } = Stacked::read("shards", value)?;
            let (dtype, shape) = (array.dtype(), array.shape()[1..].into());
            return Ok(Self {
                strides: vec![array.strides().into()],
                arrays: vec![array],
                dtype,
                shape,
                count: replicas,
                is_stacked: true,
            });
        };
        if items.len() > MAX_REPLICAS {
            return Err(past_limit("shards", MAX_REPLICAS, "arrays"));
        }
        let read = |index| buffers::source(&format!("shards[{index}]"), &items.get(index)?);
        let arrays: Vec<Array> = (0..items.len()).map(read).collect::<Result<_>>()?;
        let first =
            arrays.first().ok_or_else(|| wrong_type("shards", "one array or more", value))?;
        let (dtype, shape) = (first.dtype(), Sizes::from(first.shape()));
        if shape.len() >= MAX_RANK {
            return Err(past_limit("shards", MAX_RANK, "dimensions when stacked"));
        }
        let differs =
            |shard: &Array| shard.shape() != &shape[..] || !shard.dtype().is_equiv_to(&dtype);
        if let Some(index) = arrays.iter().position(differs) {
            let [first, other] = [first, &arrays[index]].map(|shard| describe(shard));
            let message = format_args!(
                "shards must be alike, but shards[0] is {first} and shards[{index}] is {other}"
            );
            return Err(Error::invalid("shards_alike", message));
        }
        let strides = arrays.iter().map(|array| array.strides().into()).collect();
        Ok(Self { count: arrays.len(), arrays, strides, dtype, shape, is_stacked: false })
    }

    fn copy(&self, plan: &Reshard, targets: &Targets) -> Result<()> {
        let (width, is_stacked, positions) =
            (self.dtype.itemsize(), self.is_stacked, &targets.positions);
        let strides = &self.strides;
        buffers::fill(&self.arrays, &targets.arrays, |sources, memory| {
            let strided: Vec<Strided> = (sources.iter().zip(strides))
                .map(|(&source, strides)| Strided { source, strides })
                .collect();
            let shards = if is_stacked {
                ShardsMemory::Stacked(strided[0])
            } else {
                ShardsMemory::Listed(&strided)
            };
            let targets = match positions {
                None => TargetsMemory::Stacked(memory[0]),
                Some(positions) => TargetsMemory::Listed(
                    positions.iter().zip(memory).map(|(&at, bytes)| (at, &mut **bytes)).collect(),
                ),
            };
            Ok(plan.copy(shards, targets, width, Tuning::native(), Threads::Pool)?)
        })
    }
}

/// The shards of the target, in one stacked array or in one array each.
struct Targets<'py> {
    arrays: Vec<Array<'py>>,
    /// Of each array, unless they are stacked.
    positions: Option<Vec<usize>>,
}

impl<'py> Targets<'py> {
    fn read(out: Value<'py>, plan: &Reshard, dtype: &Bound<'py, PyArrayDescr>) -> Result<Self> {
        let count = plan.count();
        let Some(items) = out.as_ref().and_then(Sequence::of) else {
            let stacked = buffers::target(out, &[&[count], plan.shape()].concat(), dtype)?;
            return Ok(Self { arrays: vec![stacked], positions: None });
        };
        if items.len() != count {
            let message = format_args!(
                "out must have an array or None for each of the {count} positions of target's mesh, got {}",
                items.len()
            );
            return Err(Error::invalid("out", message));
        }
        let (mut arrays, mut positions) = (Vec::new(), Vec::new());
        for position in 0..count {
            let item = items.get(position)?;
            if !item.is_none() {
                let name = format_args!("out[{position}]");
                arrays.push(buffers::given(name, &item, plan.shape(), dtype)?);
                positions.push(position);
            }
        }
        Ok(Self { arrays, positions: Some(positions) })
    }
}
