//! Element types by name, and sets of them.

use std::fmt::{self, Display};

pub use crate::generated::dtypes::{DType, Family};

impl DType {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }
}

impl Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct DTypeSet(u64);

impl DTypeSet {
    pub const INTEGER: Self = Self::family(Family::Integer);
    pub const FLOATING: Self = Self::family(Family::Floating);
    pub const COMPLEX: Self = Self::family(Family::Complex);
    pub const NUMERIC: Self = Self::INTEGER.union(Self::FLOATING).union(Self::COMPLEX);
    pub const ANY: Self = Self::NUMERIC.union(Self::family(Family::Bool));

    pub const fn of(dtypes: &[DType]) -> Self {
        match dtypes {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u64).union(Self::of(rest)),
        }
    }

    const fn family(family: Family) -> Self {
        let (mut members, mut index) = (0, 0);
        while index < DType::ALL.len() {
            members |= ((DType::ALL[index].family() as u8 == family as u8) as u64) << index;
            index += 1;
        }
        Self(members)
    }

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn has(self, dtype: DType) -> bool {
        self.0 >> dtype as u64 & 1 == 1
    }
}
