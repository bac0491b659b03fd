"""The dtypes as a Rust enum."""

from collections.abc import Collection

from opgen.emit import prose
from opgen.emit.rust_expressions import camel_case
from opgen.model import DType
from opgen.types import DISJOINT_FAMILIES


def emit(dtypes: Collection[DType]) -> str:
    variants = [camel_case(dtype.name) for dtype in dtypes]

    def method(name: str, type_: str, values: list[str]) -> str:
        arms = "".join(f"Self::{v} => {value}," for v, value in zip(variants, values, strict=True))
        return f"pub const fn {name}(self) -> {type_} {{ match self {{ {arms} }} }}"

    return f"""// {prose.notice("specs/dtypes.yaml")}

        /// In order: each can hold the values of those before it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Family {{ {", ".join(map(camel_case, DISJOINT_FAMILIES))} }}

        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {{ {", ".join(variants)} }}

        impl DType {{
            pub const ALL: &[Self] = &[{", ".join(f"Self::{variant}" for variant in variants)}];

            {method("name", "&'static str", [f'"{dtype.name}"' for dtype in dtypes])}

            {method("bits", "i64", [str(dtype.bits) for dtype in dtypes])}

            {method("family", "Family", [f"Family::{camel_case(d.family)}" for d in dtypes])}
        }}
    """
