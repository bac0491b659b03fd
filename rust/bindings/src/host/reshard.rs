//! `xlaops.host.reshard`, once Python has turned its shardings into numbers.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use xlaops_copy::{Source, Threads, Tuning, fill_each};
use xlaops_core::limits::{MAX_RANK, MAX_REPLICAS};
use xlaops_core::reshard::{Reshard, Shard};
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
        .plan_reshard(&converter.arguments, shards.places.len(), [&source.2, &target.2])
        .map_err(|error| raised_in_call(py, op, &converter.arguments, error))?;
    let targets = targets(out.clone(), &plan, &shards.dtype).map_err(refused)?;
    shards.copy(&plan, &targets).map_err(refused)?;
    Ok(out.unwrap_or_else(|| targets[0].clone().into_any()))
}

/// The shards of the source, in one stacked array or in one array each.
struct Shards<'py> {
    arrays: Vec<Array<'py>>,
    dtype: Bound<'py, PyArrayDescr>,
    shape: Sizes<usize>,
    places: Vec<Place>,
}

/// Where a shard is among the arrays.
struct Place {
    array: usize,
    offset: isize,
    strides: Sizes<isize>,
}

impl<'py> Shards<'py> {
    fn read(value: &Bound<'py, PyAny>) -> Result<Self> {
        let Some(items) = Sequence::of(value) else {
            let Stacked { array, replicas } = Stacked::read("shards", value)?;
            let place = |shard: usize| Place {
                array: 0,
                offset: array.strides()[0].wrapping_mul(shard as isize),
                strides: array.strides()[1..].into(),
            };
            let (shape, places) = (array.shape()[1..].into(), (0..replicas).map(place).collect());
            return Ok(Self { dtype: array.dtype(), arrays: vec![array], shape, places });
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
            |each: &Array| each.shape() != &shape[..] || !each.dtype().is_equiv_to(&dtype);
        if let Some(index) = arrays.iter().position(differs) {
            let [first, other] = [first, &arrays[index]].map(|each| describe(each));
            let message = format_args!(
                "shards must be alike, but shards[0] is {first} and shards[{index}] is {other}"
            );
            return Err(Error::invalid("shards_alike", message));
        }
        let place = |(array, each): (usize, &Array)| Place {
            array,
            offset: 0,
            strides: each.strides().into(),
        };
        let places = arrays.iter().enumerate().map(place).collect();
        Ok(Self { arrays, dtype, shape, places })
    }

    fn copy(&self, plan: &Reshard, targets: &[Array]) -> Result<()> {
        let (places, width) = (&self.places, self.dtype.itemsize());
        buffers::fill(&self.arrays, targets, |sources, targets| {
            let shards: Vec<Shard> = places.iter().map(|place| place.shard(sources)).collect();
            let each = plan.count() / targets.len();
            let mut parts: Vec<&mut [u8]> = (targets.iter_mut())
                .flat_map(|target| {
                    let bytes = target.len() / each;
                    target.chunks_mut(bytes.max(1))
                })
                .collect();
            let fill = |position: usize, target: &mut [u8], tuning: &Tuning, threads: Threads| {
                plan.fill(position, &shards, width, target, tuning, threads)
            };
            Ok(fill_each(&mut parts, Tuning::native(), Threads::Pool, fill)?)
        })
    }
}

impl Place {
    fn shard<'a>(&'a self, arrays: &[Source<'a>]) -> Shard<'a> {
        let Source { bytes, origin } = arrays[self.array];
        let source = Source { bytes, origin: origin.wrapping_add_signed(self.offset) };
        Shard { source, strides: &self.strides }
    }
}

/// One stacked array, or an array for each shard if that is what `out` is.
fn targets<'py>(
    out: Value<'py>,
    plan: &Reshard,
    dtype: &Bound<'py, PyArrayDescr>,
) -> Result<Vec<Array<'py>>> {
    let count = plan.count();
    let Some(items) = out.as_ref().and_then(Sequence::of) else {
        return Ok(vec![buffers::target(out, &[&[count], plan.shape()].concat(), dtype)?]);
    };
    if items.len() != count {
        let message = format_args!(
            "out must have an array for each of the {count} positions of target's mesh, got {}",
            items.len()
        );
        return Err(Error::invalid("out", message));
    }
    let check = |index| {
        buffers::given(format_args!("out[{index}]"), &items.get(index)?, plan.shape(), dtype)
    };
    (0..count).map(check).collect()
}
