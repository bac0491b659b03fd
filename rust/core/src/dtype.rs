//! Element types, under NumPy's and ml_dtypes' names.

use std::fmt::{self, Display};

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal $family:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType { $($variant,)* }

        impl DType {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub const fn bits(self) -> i64 {
                match self { $(Self::$variant => $bits,)* }
            }

            pub const fn family(self) -> Family {
                match self { $(Self::$variant => Family::$family,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" 1 Bool,
    Int4 "int4" 4 Integer,
    Int8 "int8" 8 Integer,
    Int16 "int16" 16 Integer,
    Int32 "int32" 32 Integer,
    Int64 "int64" 64 Integer,
    Uint4 "uint4" 4 Integer,
    Uint8 "uint8" 8 Integer,
    Uint16 "uint16" 16 Integer,
    Uint32 "uint32" 32 Integer,
    Uint64 "uint64" 64 Integer,
    Float8E3m4 "float8_e3m4" 8 Floating,
    Float8E4m3 "float8_e4m3" 8 Floating,
    Float8E4m3b11fnuz "float8_e4m3b11fnuz" 8 Floating,
    Float8E4m3fn "float8_e4m3fn" 8 Floating,
    Float8E4m3fnuz "float8_e4m3fnuz" 8 Floating,
    Float8E5m2 "float8_e5m2" 8 Floating,
    Float8E5m2fnuz "float8_e5m2fnuz" 8 Floating,
    Bfloat16 "bfloat16" 16 Floating,
    Float16 "float16" 16 Floating,
    Float32 "float32" 32 Floating,
    Float64 "float64" 64 Floating,
    Complex64 "complex64" 64 Complex,
    Complex128 "complex128" 128 Complex,
}

/// In order: each can hold the values of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Bool,
    Integer,
    Floating,
    Complex,
}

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
