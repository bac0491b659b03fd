//! The type of a tensor argument: a `TensorSpec`, an array, a Python scalar, or lists of those.
//!
//! Python's numbers have a weak dtype, as in JAX: they take that of the tensors they go with.

use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt};
use smallvec::SmallVec;
use xlaops_core::limits::{MAX_LISTED_ELEMENTS, MAX_RANK};
use xlaops_core::{Argument, DType, Error, Int, Kind, Known, Result, Tensor, list};

use super::{Converter, Sequence, dtypes, numbers};
use crate::errors::{describe, past_limit, wrong_type};
use crate::spec::{TensorSpec, checked_shape, known_shape};

pub struct Operand<'py> {
    pub value: Bound<'py, PyAny>,
    /// Whether JAX can take it as it is.
    pub is_ready: bool,
    is_weak: bool,
    parameter: usize,
    item: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Weak,
    Jax,
    Other,
}

impl<'py> Converter<'_, 'py> {
    #[inline]
    pub(super) fn tensor(
        &mut self,
        name: &str,
        item: usize,
        value: &Bound<'py, PyAny>,
    ) -> Result<Tensor> {
        let (mut tensor, origin) = match value.cast_exact::<TensorSpec>() {
            Ok(spec) if !self.will_run => (spec.get().0.clone(), Origin::Other),
            _ => Reader { name, will_run: self.will_run, narrow: self.narrow }.read(value)?,
        };
        let given = tensor.dtype;
        if let Known(dtype) = &mut tensor.dtype {
            *dtype = self.narrowed(*dtype);
        }
        self.operands.push(Operand {
            value: value.clone(),
            is_ready: origin == Origin::Jax && given == tensor.dtype,
            is_weak: origin == Origin::Weak,
            parameter: self.arguments.len(),
            item,
        });
        Ok(tensor)
    }

    #[inline]
    pub(super) fn settle_weak_dtypes(&mut self) {
        for weak in self.operands.iter().filter(|operand| operand.is_weak) {
            let partners = self.operands.iter().filter(|other| self.goes_with(weak, other));
            // A strong dtype wins, and then the weak one of the widest family.
            let candidates =
                partners.filter_map(|other| Some((!other.is_weak, self.dtype_of(other)?)));
            let best = candidates.max_by_key(|&(is_strong, dtype)| (is_strong, dtype.family()));
            let (Some((_, best)), Some(own)) = (best, self.dtype_of(weak)) else { continue };
            let tensor = match &mut self.arguments[weak.parameter] {
                Argument::Tensor(tensor) => tensor,
                Argument::Tensors(tensors) => match &mut **tensors {
                    Known(tensors) => &mut tensors.0[weak.item],
                    _ => continue,
                },
                _ => continue,
            };
            if own.family() <= best.family() {
                tensor.dtype = Known(best);
            }
        }
    }

    fn goes_with(&self, weak: &Operand, other: &Operand) -> bool {
        match (self.op.parameters[weak.parameter].kind, self.op.parameters[other.parameter].kind) {
            (
                Kind::Tensor { variable, like },
                Kind::Tensor { variable: other_variable, like: other_like },
            ) => {
                (variable.is_some() && variable == other_variable)
                    || like == Some(other.parameter)
                    || other_like == Some(weak.parameter)
                    || weak.parameter == other.parameter
            }
            (Kind::Tensors { like }, _) => like == Some(other.parameter) && weak.item == other.item,
            _ => false,
        }
    }

    fn dtype_of(&self, operand: &Operand) -> Option<DType> {
        let tensor = match &self.arguments[operand.parameter] {
            Argument::Tensors(tensors) => tensors.items().get(operand.item),
            other => other.tensor(),
        };
        tensor?.dtype.known().copied()
    }
}

/// The lengths of nested lists and their first leaf. Only first entries are read, so lists that
/// hold themselves, or far too much, are refused at once.
pub fn bound_lists<'py>(
    name: &str,
    value: &Bound<'py, PyAny>,
) -> Result<(SmallVec<[Int; 5]>, Bound<'py, PyAny>)> {
    let (mut sizes, mut first, mut count) = (SmallVec::new(), value.clone(), 1usize);
    while let Some(items) = Sequence::of(&first) {
        sizes.push(Known(items.len() as i64));
        count = count.saturating_mul(items.len().max(1));
        if sizes.len() > MAX_RANK {
            return Err(past_limit(name, MAX_RANK, "dimensions"));
        }
        if count > MAX_LISTED_ELEMENTS {
            return Err(past_limit(name, MAX_LISTED_ELEMENTS, "elements in lists; pass an array"));
        }
        if items.len() == 0 {
            break;
        }
        first = items.get(0)?;
    }
    Ok((sizes, first))
}

/// Reading such an array as a plain one would silently drop its mask.
pub fn is_masked(value: &Bound<PyAny>) -> bool {
    let is_subclass =
        !value.is_exact_instance_of::<PyUntypedArray>() && value.is_instance_of::<PyUntypedArray>();
    is_subclass && value.hasattr(intern!(value.py(), "mask")).unwrap_or(false)
}

struct Reader<'a> {
    name: &'a str,
    will_run: bool,
    narrow: bool,
}

impl Reader<'_> {
    fn read(&self, value: &Bound<PyAny>) -> Result<(Tensor, Origin)> {
        if Sequence::of(value).is_none() {
            return self.leaf(value);
        }
        let (mut sizes, first) = bound_lists(self.name, value)?;
        if Sequence::of(&first).is_none() {
            sizes.extend_from_slice(self.leaf(&first)?.0.shape.items());
        }
        let mut found = None;
        self.visit(value, &sizes, &mut found)?;
        let (dtype, is_weak) = found.unwrap_or((DType::Int64, true));
        let origin = if is_weak { Origin::Weak } else { Origin::Other };
        Ok((Tensor::new(dtype, checked_shape(self.name, list(sizes))?), origin))
    }

    /// `found` is the dtype so far, and whether it is weak.
    fn visit(
        &self,
        value: &Bound<PyAny>,
        sizes: &[Int],
        found: &mut Option<(DType, bool)>,
    ) -> Result<()> {
        let ragged =
            || Error::invalid("type", format_args!("{} has rows of unequal length", self.name));
        if let Some(items) = Sequence::of(value) {
            let Some((_, inner)) =
                sizes.split_first().filter(|(size, _)| size.to_usize() == Some(items.len()))
            else {
                return Err(ragged());
            };
            return (0..items.len())
                .try_for_each(|index| self.visit(&items.get(index)?, inner, found));
        }
        let (tensor, origin) = self.leaf(value)?;
        let (Known(dtype), true) =
            (tensor.dtype, tensor.shape.known().is_some_and(|shape| **shape == *sizes))
        else {
            return Err(ragged());
        };
        let dtype = if self.narrow { dtypes::narrowed(dtype) } else { dtype };
        let is_weak = origin == Origin::Weak;
        let (so_far, was_weak) = *found.get_or_insert((dtype, is_weak));
        if was_weak && so_far.family() <= dtype.family() {
            *found = Some((dtype, is_weak));
        } else if dtype != so_far && !(is_weak && dtype.family() <= so_far.family()) {
            return Err(Error::invalid(
                "dtype",
                format_args!("{} mixes {so_far} and {dtype}", self.name),
            ));
        }
        Ok(())
    }

    fn leaf(&self, value: &Bound<PyAny>) -> Result<(Tensor, Origin)> {
        let scalar = |dtype, origin| Ok((Tensor::new(dtype, list([])), origin));
        if value.is_exact_instance_of::<PyBool>() {
            scalar(DType::Bool, Origin::Other)
        } else if value.is_instance_of::<PyInt>() {
            scalar(DType::Int64, Origin::Weak)
        } else if value.is_exact_instance_of::<PyFloat>() {
            scalar(DType::Float64, Origin::Weak)
        } else if value.is_exact_instance_of::<PyComplex>() {
            scalar(DType::Complex128, Origin::Weak)
        } else if let Ok(array) = value.cast_exact::<PyUntypedArray>() {
            Ok((
                Tensor::new(self.dtype(&array.dtype(), value)?, known_shape(array.shape())),
                Origin::Other,
            ))
        } else {
            self.array_like(value)
        }
    }

    fn array_like(&self, value: &Bound<PyAny>) -> Result<(Tensor, Origin)> {
        let py = value.py();
        let refusal = || wrong_type(self.name, "an array, a list or a number", value);
        let aval = value.getattr(intern!(py, "aval")).ok();
        if aval.is_none() {
            let has_data = value.hasattr(intern!(py, "__array__")).unwrap_or(false);
            if is_masked(value) || (self.will_run && !has_data) {
                return Err(refusal());
            }
        }
        let typed = aval.as_ref().unwrap_or(value);
        let (Ok(shape), Ok(dtype)) =
            (typed.getattr(intern!(py, "shape")), typed.getattr(intern!(py, "dtype")))
        else {
            return Err(refusal());
        };
        let shape = checked_shape(
            self.name,
            numbers::array_shape(self.name, &shape)?.ok_or_else(refusal)?,
        )?;
        let tensor = Tensor::new(self.dtype(&dtype, value)?, shape);
        let is_weak = typed.getattr(intern!(py, "weak_type")).and_then(|weak| weak.is_truthy());
        let strong = if aval.is_some() { Origin::Jax } else { Origin::Other };
        Ok((tensor, if is_weak.unwrap_or(false) { Origin::Weak } else { strong }))
    }

    fn dtype(&self, dtype: &Bound<PyAny>, owner: &Bound<PyAny>) -> Result<DType> {
        dtype.cast::<PyArrayDescr>().ok().and_then(dtypes::from_numpy).ok_or_else(|| {
            let is_foreign = !dtype.is_instance_of::<PyArrayDescr>()
                && !owner.hasattr(intern!(owner.py(), "aval")).unwrap_or(false);
            let (name, shown) = (self.name, describe(owner));
            let message = if is_foreign {
                // It may live on a device, or carry a gradient, that a copy would silently leave.
                format!(
                    "{name} is another library's {shown}, which is not copied unasked; \
                     convert it with np.asarray or jnp.from_dlpack"
                )
            } else {
                format!("{name} must have a dtype that XLA has, got {shown}")
            };
            Error::invalid("dtype", message)
        })
    }
}
