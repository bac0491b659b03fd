op: HostReshard
traits: [collective]
function: host.reshard
public: false
doc: |
  The arguments of `xlaops.host.reshard`. There is a replica for each shard that is given.

dtypes:
  T: any

inputs:
  shard:
    type: tensor[T]
    doc: One shard of the source.

attrs:
  source_mesh:
    type: list[int]
    doc: The size of each axis of the source's mesh.
  source_parts:
    type: list[int]
    doc: For each entry of the source's `PartitionSpec`, the parts into which it cuts its dimension.
  target_mesh:
    type: list[int]
    doc: The size of each axis of the target's mesh.
  target_parts:
    type: list[int]
    doc: For each entry of the target's `PartitionSpec`, the parts into which it cuts its dimension.

constraints:
  - id: one_shard_per_position
    require: num_replicas == product(source_mesh)
    error: >-
      shards must have an array for each of the {product(source_mesh)} positions of
      source's mesh {source_mesh}, got {num_replicas}

  - id: source_fits_rank
    require: len(source_parts) <= shard.rank
    error: source's spec has {len(source_parts)} entries, but a shard has shape {shard.shape}

  - id: target_fits_rank
    require: len(target_parts) <= shard.rank
    error: target's spec has {len(target_parts)} entries, but a shard has shape {shard.shape}

  # A dimension that a spec does not mention is in one part.
  - let: >-
      whole = [size * product([parts if at == d else 1 for at, parts in enumerate(source_parts)])
               for d, size in enumerate(shard.shape)]
  - let: >-
      cuts = [product([parts if at == d else 1 for at, parts in enumerate(target_parts)])
              for d, size in enumerate(whole)]

  - id: parts_positive
    for: size, parts in zip(whole, cuts)
    require: parts >= 1
    error: target must leave each dimension in one part or more, got {cuts}

  - id: target_divides
    for: size, parts in zip(whole, cuts)
    require: size % parts == 0
    error: >-
      target cuts the whole array {whole} into {cuts} parts,
      but {size} is not divisible by {parts}

outputs:
  output:
    spec: tensor(T, [size // parts for size, parts in zip(whole, cuts)])
    doc: One shard of the target.
