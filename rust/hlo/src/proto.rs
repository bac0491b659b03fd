//! The fields that we read of XLA's `HloModuleProto`, by their numbers in `xla/service/hlo.proto`
//! and `xla/xla_data.proto`. The names are ours. Ids of files, locations and frames start at 1.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Module {
    #[prost(message, repeated, tag = "3")]
    pub computations: Vec<Computation>,
    #[prost(message, optional, tag = "4")]
    pub signature: Option<Signature>,
    #[prost(int64, tag = "6")]
    pub entry_id: i64,
    #[prost(message, optional, tag = "8")]
    pub aliases: Option<Aliases>,
    #[prost(message, optional, tag = "12")]
    pub result_sharding: Option<Sharding>,
    #[prost(message, repeated, tag = "14")]
    pub argument_shardings: Vec<Sharding>,
    #[prost(message, optional, tag = "17")]
    pub stack_frames: Option<StackFrames>,
    #[prost(message, optional, tag = "18")]
    pub donors: Option<Donors>,
    #[prost(bytes, repeated, tag = "22")]
    pub payloads: Vec<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Signature {
    #[prost(message, repeated, tag = "1")]
    pub arguments: Vec<Shape>,
    #[prost(message, optional, tag = "2")]
    pub result: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Computation {
    #[prost(message, repeated, tag = "2")]
    pub instructions: Vec<Instruction>,
    #[prost(int64, tag = "5")]
    pub id: i64,
    #[prost(int64, tag = "6")]
    pub root_id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Instruction {
    #[prost(string, tag = "2")]
    pub opcode: String,
    #[prost(message, optional, tag = "3")]
    pub shape: Option<Shape>,
    #[prost(message, optional, tag = "7")]
    pub metadata: Option<Metadata>,
    #[prost(message, optional, boxed, tag = "8")]
    pub literal: Option<Box<Literal>>,
    #[prost(int64, tag = "9")]
    pub parameter_number: i64,
    #[prost(int64, tag = "13")]
    pub tuple_index: i64,
    #[prost(int64, repeated, tag = "14")]
    pub dimensions: Vec<i64>,
    #[prost(message, optional, boxed, tag = "15")]
    pub window: Option<Box<Window>>,
    #[prost(message, optional, boxed, tag = "16")]
    pub convolution: Option<Box<ConvolutionDimensions>>,
    #[prost(string, tag = "28")]
    pub target: String,
    #[prost(message, optional, boxed, tag = "30")]
    pub dot: Option<Box<DotDimensions>>,
    #[prost(int64, tag = "35")]
    pub id: i64,
    #[prost(int64, repeated, tag = "36")]
    pub operand_ids: Vec<i64>,
    #[prost(int64, repeated, tag = "38")]
    pub called_ids: Vec<i64>,
    #[prost(bytes, tag = "43")]
    pub config: Vec<u8>,
    #[prost(message, repeated, tag = "49")]
    pub groups: Vec<Group>,
    #[prost(message, optional, boxed, tag = "51")]
    pub precision: Option<Box<Precision>>,
    #[prost(message, repeated, tag = "52")]
    pub pairs: Vec<Pair>,
    #[prost(string, tag = "63")]
    pub comparison: String,
    #[prost(message, repeated, tag = "74")]
    pub operand_aliases: Vec<OperandAlias>,
    #[prost(message, optional, boxed, tag = "87")]
    pub group_list: Option<Box<GroupList>>,
    #[prost(message, optional, boxed, tag = "90")]
    pub ragged_dot: Option<Box<RaggedDotDimensions>>,
    #[prost(message, optional, boxed, tag = "92")]
    pub iota_groups: Option<Box<IotaGroups>>,
    #[prost(message, optional, boxed, tag = "93")]
    pub mesh_groups: Option<Box<MeshGroups>>,
    #[prost(message, optional, boxed, tag = "99")]
    pub config_payload: Option<Box<Payload>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    #[prost(int32, tag = "2")]
    pub element_type: i32,
    #[prost(int64, repeated, tag = "3")]
    pub dimensions: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    pub elements: Vec<Shape>,
    #[prost(message, optional, tag = "5")]
    pub layout: Option<Layout>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Layout {
    #[prost(int64, repeated, tag = "1")]
    pub minor_to_major: Vec<i64>,
    #[prost(bytes, repeated, tag = "6")]
    pub tiles: Vec<Vec<u8>>,
    #[prost(int64, tag = "8")]
    pub memory_space: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Sharding {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(int64, repeated, tag = "3")]
    pub tiles: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub devices: Vec<i64>,
    #[prost(message, repeated, tag = "5")]
    pub elements: Vec<Sharding>,
    #[prost(bool, tag = "6")]
    pub replicates_last_dimension: bool,
    #[prost(int64, repeated, tag = "9")]
    pub iota_sizes: Vec<i64>,
    #[prost(int64, repeated, tag = "10")]
    pub iota_order: Vec<i64>,
    /// A form with named axes, which stands in place of all the other fields.
    #[prost(message, optional, tag = "14")]
    pub named: Option<NamedSharding>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NamedSharding {
    #[prost(message, optional, tag = "2")]
    pub mesh: Option<Mesh>,
    #[prost(message, repeated, tag = "3")]
    pub dimensions: Vec<DimensionSharding>,
    #[prost(message, repeated, tag = "5")]
    pub unreduced: Vec<AxisPart>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DimensionSharding {
    #[prost(message, repeated, tag = "1")]
    pub axes: Vec<AxisPart>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(bytes, tag = "2")]
    pub name: Vec<u8>,
    #[prost(uint32, tag = "15")]
    pub frame: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Literal {
    #[prost(int32, repeated, tag = "4")]
    pub s32s: Vec<i32>,
    #[prost(int64, repeated, tag = "5")]
    pub s64s: Vec<i64>,
    #[prost(uint32, repeated, tag = "6")]
    pub u32s: Vec<u32>,
    #[prost(uint64, repeated, tag = "7")]
    pub u64s: Vec<u64>,
    #[prost(bytes, tag = "15")]
    pub s8s: Vec<u8>,
    #[prost(bytes, tag = "17")]
    pub s16s: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Window {
    #[prost(message, repeated, tag = "1")]
    pub dimensions: Vec<WindowDimension>,
}

#[derive(Clone, PartialEq, Message)]
pub struct WindowDimension {
    #[prost(int64, tag = "6")]
    pub base_dilation: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ConvolutionDimensions {
    #[prost(int64, tag = "4")]
    pub kernel_output_feature: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct DotDimensions {
    #[prost(int64, repeated, tag = "1")]
    pub left_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub right_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    pub left_batch: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub right_batch: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RaggedDotDimensions {
    #[prost(message, optional, tag = "1")]
    pub dot: Option<DotDimensions>,
    #[prost(int64, repeated, tag = "3")]
    pub right_groups: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Precision {
    #[prost(int32, repeated, tag = "1")]
    pub operands: Vec<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Payload {
    #[prost(bytes, tag = "1")]
    pub value: Vec<u8>,
    #[prost(int64, optional, tag = "2")]
    pub id: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OperandAlias {
    #[prost(int64, repeated, tag = "1")]
    pub result_index: Vec<i64>,
    #[prost(int64, tag = "2")]
    pub operand: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Group {
    #[prost(int64, repeated, tag = "1")]
    pub devices: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct GroupList {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<Group>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pair {
    #[prost(int64, tag = "1")]
    pub source: i64,
    #[prost(int64, tag = "2")]
    pub target: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct IotaGroups {
    #[prost(int64, tag = "2")]
    pub group_size: i64,
    #[prost(int64, repeated, tag = "3")]
    pub sizes: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub order: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MeshGroups {
    #[prost(message, optional, tag = "1")]
    pub mesh: Option<Mesh>,
    #[prost(message, repeated, tag = "2")]
    pub axes: Vec<AxisPart>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mesh {
    #[prost(message, repeated, tag = "1")]
    pub axes: Vec<Axis>,
    #[prost(int64, repeated, tag = "2")]
    pub devices: Vec<i64>,
    #[prost(message, optional, tag = "3")]
    pub iota: Option<Iota>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Axis {
    #[prost(int64, tag = "2")]
    pub size: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Iota {
    #[prost(int64, repeated, tag = "1")]
    pub sizes: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub order: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AxisPart {
    #[prost(int64, tag = "1")]
    pub axis: i64,
    #[prost(message, optional, tag = "2")]
    pub part: Option<SubAxis>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SubAxis {
    #[prost(int64, tag = "1")]
    pub size_before: i64,
    #[prost(int64, tag = "2")]
    pub size: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Aliases {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Alias>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Alias {
    #[prost(int64, repeated, tag = "1")]
    pub result_index: Vec<i64>,
    #[prost(int64, tag = "2")]
    pub parameter: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Donors {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Donor>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Donor {
    #[prost(int64, tag = "1")]
    pub parameter: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct StackFrames {
    #[prost(bytes, repeated, tag = "1")]
    pub files: Vec<Vec<u8>>,
    #[prost(bytes, repeated, tag = "2")]
    pub functions: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "3")]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = "4")]
    pub frames: Vec<Frame>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Location {
    #[prost(uint32, tag = "1")]
    pub file: u32,
    #[prost(uint32, tag = "2")]
    pub function: u32,
    #[prost(uint32, tag = "3")]
    pub line: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    #[prost(uint32, tag = "1")]
    pub location: u32,
    #[prost(uint32, tag = "2")]
    pub caller: u32,
}
