# The XLA messages that ops take. Names and tags are those of xla_data.proto.
# A field with no tag is not on the wire; only one of JAX's forms of the message sets it.
# A field of type `message` reads as 1 if it is there, and as 0 if not.

enums:
  Precision: [DEFAULT, HIGH, HIGHEST]
  Algorithm:
    - ALG_UNSET
    - ALG_DOT_ANY_F8_ANY_F8_F32
    - ALG_DOT_ANY_F8_ANY_F8_F32_FAST_ACCUM
    - ALG_DOT_F16_F16_F16
    - ALG_DOT_F16_F16_F32
    - ALG_DOT_BF16_BF16_BF16
    - ALG_DOT_BF16_BF16_F32
    - ALG_DOT_BF16_BF16_F32_X3
    - ALG_DOT_BF16_BF16_F32_X6
    - ALG_DOT_TF32_TF32_F32
    - ALG_DOT_TF32_TF32_F32_X3
    - ALG_DOT_F32_F32_F32
    - ALG_DOT_F64_F64_F64
    - ALG_DOT_BF16_BF16_F32_X9
  ShardingType: [REPLICATED, MAXIMAL, TUPLE, OTHER, MANUAL, UNKNOWN, UNREDUCED]

messages:
  DotDimensionNumbers:
    lhs_contracting_dimensions: {tag: 1, type: "list[int]"}
    rhs_contracting_dimensions: {tag: 2, type: "list[int]"}
    lhs_batch_dimensions: {tag: 3, type: "list[int]"}
    rhs_batch_dimensions: {tag: 4, type: "list[int]"}

  ConvolutionDimensionNumbers:
    input_batch_dimension: {tag: 7, type: int}
    input_feature_dimension: {tag: 8, type: int}
    input_spatial_dimensions: {tag: 11, type: "list[int]"}
    kernel_output_feature_dimension: {tag: 4, type: int}
    kernel_input_feature_dimension: {tag: 3, type: int}
    kernel_spatial_dimensions: {tag: 6, type: "list[int]"}
    output_batch_dimension: {tag: 9, type: int}
    output_feature_dimension: {tag: 10, type: int}
    output_spatial_dimensions: {tag: 12, type: "list[int]"}

  GatherDimensionNumbers:
    offset_dims: {tag: 1, type: "list[int]"}
    collapsed_slice_dims: {tag: 2, type: "list[int]"}
    start_index_map: {tag: 3, type: "list[int]"}
    operand_batching_dims: {tag: 5, type: "list[int]"}
    start_indices_batching_dims: {tag: 6, type: "list[int]"}
    index_vector_dim: {tag: 4, type: int}

  ScatterDimensionNumbers:
    update_window_dims: {tag: 1, type: "list[int]"}
    inserted_window_dims: {tag: 2, type: "list[int]"}
    scatter_dims_to_operand_dims: {tag: 3, type: "list[int]"}
    input_batching_dims: {tag: 5, type: "list[int]"}
    scatter_indices_batching_dims: {tag: 6, type: "list[int]"}
    index_vector_dim: {tag: 4, type: int}

  PrecisionConfig:
    operand_precision: {tag: 1, type: "list[Precision]"}
    algorithm: {tag: 2, type: Algorithm}

  OpSharding:
    type: {tag: 1, type: ShardingType}
    tile_assignment_dimensions: {tag: 3, type: "list[int]"}
    tile_assignment_devices: {tag: 4, type: "list[int]"}
    replicate_on_last_tile_dim: {tag: 6, type: int}
    last_tile_dims: {tag: 8, type: "list[ShardingType]"}
    iota_reshape_dims: {tag: 9, type: "list[int]"}
    iota_transpose_perm: {tag: 10, type: "list[int]"}
    named_sharding: {tag: 14, type: message}
    partition_spec_length: {type: int}
