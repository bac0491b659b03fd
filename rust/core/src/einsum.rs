//! The equation of a two-operand einsum.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::error::{Error, Result};
use crate::values::Maybe::{self, Known, Unknown};
use crate::values::{Int, List, Text, Value, list};

const OPERANDS: [&str; 2] = ["a", "b"];
/// A letter's label is its ASCII code. The dimensions under an ellipsis count up from here,
/// starting with the last, since ellipses line up on the right.
const FIRST_UNNAMED: usize = 128;

struct Term {
    letters: Vec<u8>,
    /// How many letters come before the ellipsis, if there is one.
    ellipsis: Option<usize>,
}

impl Term {
    fn labels(&self, unnamed: usize) -> Vec<usize> {
        let mut labels: Vec<usize> = self.letters.iter().map(|&letter| letter.into()).collect();
        if let Some(at) = self.ellipsis {
            labels.splice(at..at, (FIRST_UNNAMED..FIRST_UNNAMED + unnamed).rev());
        }
        labels
    }
}

pub struct Equation<'a> {
    text: &'a Text,
    operands: [Term; 2],
    output: Term,
}

fn refusal(id: &'static str, equation: &Text, complaint: impl Display) -> Error {
    Error::invalid(id, format_args!("equation {equation} {complaint}"))
}

impl<'a> Equation<'a> {
    pub fn parse(text: &'a Text) -> Result<Self> {
        let compact = text.0.replace(' ', "");
        let Ok([inputs, output]) = <[&str; 2]>::try_from(compact.split("->").collect::<Vec<_>>())
        else {
            return Err(refusal("equation_arrow", text, "must have exactly one \"->\""));
        };
        let Ok([a, b]) = <[&str; 2]>::try_from(inputs.split(',').collect::<Vec<_>>()) else {
            return Err(refusal("equation_operands", text, "must name exactly two operands"));
        };
        let term = |term: &str| {
            let (before, after) = term.split_once("...").unwrap_or((term, ""));
            if after.contains("...") {
                return Err(refusal("equation_ellipses", text, "has two ellipses in one term"));
            }
            let letters = [before, after].concat();
            if let Some(other) = letters.chars().find(|letter| !letter.is_ascii_alphabetic()) {
                return Err(refusal(
                    "equation_labels",
                    text,
                    format_args!("holds {other:?}, which is not a letter"),
                ));
            }
            Ok(Term {
                ellipsis: (letters.len() < term.len()).then_some(before.len()),
                letters: letters.into(),
            })
        };
        let (operands, output) = ([term(a)?, term(b)?], term(output)?);
        let is_new = |letter: &&u8| !operands.iter().any(|term| term.letters.contains(letter));
        if let Some(&letter) = output.letters.iter().find(is_new) {
            let letter = char::from(letter);
            let complaint = format_args!("has {letter:?} in its result but in neither operand");
            return Err(refusal("equation_output", text, complaint));
        }
        Ok(Self { text, operands, output })
    }

    /// How many dimensions lie under the ellipsis of an operand of this rank.
    fn unnamed(&self, operand: usize, rank: usize) -> Result<usize> {
        let (term, name) = (&self.operands[operand], OPERANDS[operand]);
        let spare = rank.checked_sub(term.letters.len());
        spare.filter(|&spare| spare == 0 || term.ellipsis.is_some()).ok_or_else(|| {
            let complaint =
                format_args!("gives {name} {} labels, but its rank is {rank}", term.letters.len());
            refusal("equation_rank", self.text, complaint)
        })
    }

    /// One label for each dimension of the two operands and of the result.
    pub fn labels(&self, ranks: [usize; 2]) -> Result<[Vec<usize>; 3]> {
        let (a, b) = (self.unnamed(0, ranks[0])?, self.unnamed(1, ranks[1])?);
        Ok([self.operands[0].labels(a), self.operands[1].labels(b), self.output.labels(a.max(b))])
    }

    pub fn result_shape(&self, shapes: [&List<Int>; 2]) -> Result<List<Int>> {
        let mut sizes: BTreeMap<usize, Int> = BTreeMap::new();
        let mut most_unnamed = Some(0);
        for (operand, shape) in shapes.into_iter().enumerate() {
            let Known(shape) = shape else {
                most_unnamed = most_unnamed.filter(|_| self.operands[operand].ellipsis.is_none());
                continue;
            };
            let unnamed = self.unnamed(operand, shape.len())?;
            most_unnamed = most_unnamed.map(|most| most.max(unnamed));
            for (label, &size) in
                self.operands[operand].labels(unnamed).into_iter().zip(shape.iter())
            {
                let earlier = sizes.entry(label).or_insert(size);
                *earlier = joint_size(label, *earlier, size).ok_or_else(|| {
                    let name = u8::try_from(label)
                        .ok()
                        .filter(u8::is_ascii)
                        .map_or("...".into(), |letter| char::from(letter).to_string());
                    let [a, b] = shapes;
                    let complaint = format_args!(
                        "gives {name:?} the sizes {earlier} and {size}, from a {a} and b {b}"
                    );
                    refusal("equation_sizes", self.text, complaint)
                })?;
            }
        }
        if self.output.ellipsis.is_none() && sizes.contains_key(&FIRST_UNNAMED) {
            return Err(refusal(
                "equation_keeps_ellipsis",
                self.text,
                "has dimensions under \"...\", so its result needs one too",
            ));
        }
        let unnamed = if self.output.ellipsis.is_some() { most_unnamed } else { Some(0) };
        let size_of = |label| sizes.get(&label).copied().unwrap_or_default();
        Ok(unnamed
            .map_or(Unknown, |unnamed| list(self.output.labels(unnamed).into_iter().map(size_of))))
    }
}

/// The size of a label that two dimensions share. Only under an ellipsis does 1 broadcast.
fn joint_size(label: usize, left: Int, right: Int) -> Option<Int> {
    match (left, right) {
        (Known(1), other) | (other, Known(1)) if label >= FIRST_UNNAMED => Some(other),
        _ => (left.equals(&right) != Known(false)).then(|| left.merge(&right)),
    }
}

pub(crate) fn einsum_shape(
    equation: &Maybe<Text>,
    a: &List<Int>,
    b: &List<Int>,
) -> Result<List<Int>> {
    equation.known().map_or(Ok(Unknown), |text| Equation::parse(text)?.result_shape([a, b]))
}
