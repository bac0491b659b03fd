//! Reads an instruction's backend configuration, which is JSON.

use serde_json::Value;

use crate::proto;

pub fn trip_count(module: &proto::Module, raw: &proto::Instruction) -> Option<u64> {
    // Protobuf's JSON leaves a zero out.
    parsed(module, raw).get("known_trip_count").map(|known| number(&known["n"]).unwrap_or(0))
}

pub fn parsed(module: &proto::Module, raw: &proto::Instruction) -> Value {
    let text = match raw.config_payload.as_deref() {
        Some(proto::Payload { id: Some(id), .. }) => module.payloads.get(*id as usize),
        Some(payload) => Some(&payload.value),
        None => Some(&raw.config),
    };
    text.and_then(|text| serde_json::from_slice(text).ok()).unwrap_or_default()
}

pub fn number(value: &Value) -> Option<u64> {
    let whole = value.as_u64().or_else(|| value.as_str()?.parse().ok());
    whole.or_else(|| Some(value.as_f64()? as u64))
}
