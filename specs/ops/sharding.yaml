op: XlaSharding
traits: [effectful]
function:
  name: sharding
  defaults: {unspecified_dims: []}
doc: |
  Gives back its input, with a constraint on how it is laid out over devices.

  The ids in a tiled `OpSharding` are positions in `jax.devices()`. No sharding, or empty bytes,
  means no constraint.

dtypes:
  T: any

inputs:
  input:
    type: tensor[T]
    doc: The tensor to constrain.

attrs:
  sharding:
    type: OpSharding
    default: empty
    doc: A replicated or tiled `OpSharding`, a JAX sharding or a `PartitionSpec`.
  unspecified_dims:
    type: list[int]
    default: empty
    doc: Dimensions whose sharding is left to the compiler.

constraints:
  - id: unspecified_dimensions
    require: distinct_indexes(unspecified_dims, input.rank)
    error: >-
      unspecified_dims {unspecified_dims} must be distinct dimensions of input
      {input.shape}{negative_hint(unspecified_dims, input.rank)}

  - id: partition_spec_fits
    require: sharding.partition_spec_length <= input.rank
    error: sharding has {sharding.partition_spec_length} entries, but input has shape {input.shape}

  # Its mesh names no devices, and XLA reads no other field when it is there.
  - id: tiles_not_names
    require: sharding.named_sharding == 0
    error: sharding has the field named_sharding; give its tiles, or a NamedSharding of JAX's

  - let: tiled = sharding.type == OTHER
  - id: replicated_or_tiled
    require: sharding.type == REPLICATED or tiled
    error: sharding must be of type 0 (REPLICATED) or 3 (OTHER, tiled), got {sharding.type}

  - id: subgroups_replicated
    for: subgroup in sharding.last_tile_dims
    require: subgroup == REPLICATED
    error: sharding.last_tile_dims must all be 0 (REPLICATED), got {sharding.last_tile_dims}

  - let: tiles = sharding.tile_assignment_dimensions
  - let: copies = len(sharding.last_tile_dims) if sharding.replicate_on_last_tile_dim == 0 else 1
  - id: tile_rank
    require: not tiled or (len(tiles) >= copies and len(tiles) - copies == input.rank)
    error: >-
      sharding has the tiles {tiles}, {copies} of them for copies, but input has shape {input.shape}

  - let: iota = sharding.iota_reshape_dims
  - id: tiles_positive
    for: count in tiles + iota
    require: count >= 1
    error: the tiles {tiles} and iota_reshape_dims {iota} of sharding must be positive

  - let: devices = sharding.tile_assignment_devices
  - let: device_count = len(devices) if len(iota) == 0 else product(iota)
  - id: one_device_per_tile
    require: not tiled or product(tiles) == device_count
    error: sharding has the tiles {tiles}, but {device_count} devices

  - id: devices_distinct
    require: distinct_indexes(devices, len(devices))
    error: sharding must name each device below {len(devices)} once, got {devices}

  - let: order = sharding.iota_transpose_perm
  - id: iota_permutation
    require: len(order) == len(iota) and distinct_indexes(order, len(iota))
    error: sharding.iota_transpose_perm {order} must permute iota_reshape_dims {iota}

outputs:
  output:
    spec: input
    doc: >-
      `input`.

example: |
  >>> xlaops.sharding([1, 2, 3]).tolist()
  [1, 2, 3]
