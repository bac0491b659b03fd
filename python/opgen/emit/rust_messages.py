"""XLA's messages in Rust: a schema, a wire format and a view with named fields for each."""

from opgen.emit import prose
from opgen.emit.rust_expressions import identifier
from opgen.emit.rust_ops import static_name
from opgen.model import Messages
from opgen.types import Field, Message


def emit(messages: Messages) -> str:
    every = messages.by_name.values()
    return f"""// {prose.notice("specs/messages.yaml")}

        // A message has every field that XLA gives it, whether or not a spec reads it.
        #![allow(dead_code)]

        use prost::Message as _;

        use crate::error::Result;
        use crate::message::{{Decoded, Field, Message, Schema, decoded}};
        use crate::values::Maybe::Known;
        use crate::values::{{Int, List}};

        {"".join(_message(message, messages) for message in every)}

        mod wire {{ {"".join(map(_wire_struct, every))} }}
    """


def _message(message: Message, messages: Messages) -> str:
    def schema(field: Field) -> str:
        variants = ", ".join(f'"{name}"' for name in messages.enums.get(field.enum or "", ()))
        repeated = str(field.repeated).lower()
        return f'Field {{ name: "{field.name}", repeated: {repeated}, variants: &[{variants}] }}'

    def decoded(field: Field) -> str:
        if not field.tag:
            return "decoded([0; 0])" if field.repeated else "decoded([0])"
        value = f"wire.{identifier(field.name)}{'.is_some()' if field.is_nested else ''}"
        return f"decoded({value})" if field.repeated else f"decoded([{value}])"

    def declared(field: Field) -> str:
        type_ = "&'a List<Int>" if field.repeated else "Int"
        return f"pub {identifier(field.name)}: {type_}"

    def viewed(index: int, field: Field) -> str:
        value = f"&fields[{index}]" if field.repeated else f"fields[{index}].at(Known(0))"
        return f"{identifier(field.name)}: {value}"

    name, static, fields = message.name, static_name(message), message.fields
    lifetime = "<'a>" if any(field.repeated for field in fields) else ""
    return f"""
        pub static {static}: Schema = Schema {{
            name: "{name}",
            fields: &[{", ".join(map(schema, fields))}],
            decode: {name}::decode,
        }};

        pub(crate) struct {name}{lifetime} {{ {", ".join(map(declared, fields))} }}

        impl<'a> {name}{lifetime} {{
            fn decode(bytes: &[u8]) -> Decoded {{
                let wire = wire::{name}::decode(bytes)?;
                Ok(vec![{", ".join(map(decoded, fields))}])
            }}

            pub fn of(message: &'a Message) -> Result<Self> {{
                let fields = message.fields_of(&{static})?;
                Ok(Self {{ {", ".join(viewed(*numbered) for numbered in enumerate(fields))} }})
            }}
        }}
    """


def _wire_struct(message: Message) -> str:
    def declared(field: Field) -> str:
        wire, rust = ("int32", "i32") if field.enum else ("int64", "i64")
        wire, rust = (f"{wire}, repeated", f"Vec<{rust}>") if field.repeated else (wire, rust)
        wire, rust = ("bytes, optional", "Option<Vec<u8>>") if field.is_nested else (wire, rust)
        return f'#[prost({wire}, tag = "{field.tag}")] pub {identifier(field.name)}: {rust},'

    fields = "\n".join(declared(field) for field in message.fields if field.tag)
    return f"\n#[derive(prost::Message)]\npub struct {message.name} {{ {fields} }}\n"
