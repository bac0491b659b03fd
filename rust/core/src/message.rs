//! XLA's protobuf messages, reduced to what they all are here: named lists of integers.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};

use crate::error::{Error, Result, wrong_kinds};
use crate::limits::{MAX_INTEGERS, MAX_MESSAGE_BYTES};
use crate::values::Maybe::Known;
use crate::values::{Int, List, list};

pub(crate) type Decoded = std::result::Result<Vec<List<Int>>, prost::DecodeError>;

pub struct Schema {
    pub name: &'static str,
    pub fields: &'static [Field],
    pub(crate) decode: fn(&[u8]) -> Decoded,
}

pub struct Field {
    pub name: &'static str,
    pub repeated: bool,
    /// The names of an enum's values, from 0 up. Empty for a plain integer.
    pub variants: &'static [&'static str],
}

/// A field that is not repeated is a list of one.
#[derive(Clone)]
pub struct Message {
    pub schema: &'static Schema,
    pub fields: Vec<List<Int>>,
}

pub(crate) fn decoded<T: Into<i64>>(values: impl IntoIterator<Item = T>) -> List<Int> {
    list(values.into_iter().map(|value| Known(value.into())))
}

impl Message {
    pub fn empty(schema: &'static Schema) -> Self {
        let default = |field: &Field| list((!field.repeated).then_some(Known(0)));
        Self { schema, fields: schema.fields.iter().map(default).collect() }
    }

    /// `parameter` names the argument in errors.
    pub fn decode(schema: &'static Schema, bytes: &[u8], parameter: &str) -> Result<Self> {
        if bytes.len() > MAX_MESSAGE_BYTES {
            let message = format_args!(
                "{parameter} has {} bytes, past the limit of {MAX_MESSAGE_BYTES}",
                bytes.len()
            );
            return Err(Error::invalid("limit", message));
        }
        let fields = (schema.decode)(bytes).map_err(|error| {
            let message = format_args!("{parameter} is not a serialized {}: {error}", schema.name);
            Error::invalid("message", message)
        })?;
        Self { schema, fields }.validated(parameter)
    }

    /// One list for each field of `schema`, if that is what this message is.
    #[inline]
    pub(crate) fn fields_of(&self, schema: &Schema) -> Result<&[List<Int>]> {
        let fits = std::ptr::eq(self.schema, schema) && self.fields.len() == schema.fields.len();
        fits.then_some(&self.fields[..]).ok_or_else(wrong_kinds)
    }

    /// Refuses enum values that XLA does not have, and lists past the limit.
    pub fn validated(self, parameter: &str) -> Result<Self> {
        for (field, values) in self.schema.fields.iter().zip(&self.fields) {
            let (name, variants) = (field.name, field.variants);
            if values.items().len() > MAX_INTEGERS {
                let message =
                    format_args!("{parameter}.{name} has more than {MAX_INTEGERS} entries");
                return Err(Error::invalid("limit", message));
            }
            let unlisted =
                |value: &&Int| value.to_usize().is_none_or(|value| value >= variants.len());
            if !variants.is_empty()
                && let Some(value) = values.items().iter().find(unlisted)
            {
                let last = variants.len() - 1;
                let message = format_args!(
                    "{parameter}.{name} must be from 0 ({}) to {last} ({}), got {value}",
                    variants[0], variants[last]
                );
                return Err(Error::invalid("message", message));
            }
        }
        Ok(self)
    }
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.schema, other.schema) && self.fields == other.fields
    }
}

impl Eq for Message {}

impl Hash for Message {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fields.hash(state);
    }
}

impl Display for Message {
    /// Like protobuf's own text, this leaves out what is zero or empty.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut map = f.debug_map();
        for (field, values) in self.schema.fields.iter().zip(&self.fields) {
            let shown: &dyn Display = match values.items() {
                [] => continue,
                [Known(0)] if !field.repeated => continue,
                [value] if !field.repeated => value,
                _ => values,
            };
            map.entry(&format_args!("{}", field.name), &format_args!("{shown}"));
        }
        map.finish()
    }
}
