doc: The layout, features and window of a convolution. Gives `output_layout` and `window_counts`.

constraints:
  - let: lhs_batch = dimension_numbers.input_batch_dimension
  - let: lhs_feature = dimension_numbers.input_feature_dimension
  - let: lhs_spatial = dimension_numbers.input_spatial_dimensions
  - let: rhs_in_feature = dimension_numbers.kernel_input_feature_dimension
  - let: rhs_out_feature = dimension_numbers.kernel_output_feature_dimension
  - let: rhs_spatial = dimension_numbers.kernel_spatial_dimensions
  - let: output_batch = dimension_numbers.output_batch_dimension
  - let: output_feature = dimension_numbers.output_feature_dimension
  - let: output_spatial = dimension_numbers.output_spatial_dimensions

  # The layout. Ranks come from dimension_numbers, which is known even when the shapes are not.
  - let: spatial_rank = len(lhs_spatial)
  - let: rank = spatial_rank + 2
  - id: spatial_ranks  # C17, C19
    require: len(rhs_spatial) == len(output_spatial) == spatial_rank
    error: >-
      dimension_numbers must give the input, the kernel and the output equally many
      spatial dimensions, got {lhs_spatial}, {rhs_spatial} and {output_spatial}

  - id: operand_ranks  # C1, C12
    require: lhs.rank == rank and rhs.rank == rank
    error: >-
      lhs {lhs.shape} and rhs {rhs.shape} must both have rank {rank}
      for {spatial_rank} spatial dimensions

  - let: lhs_layout = [lhs_batch, lhs_feature] + lhs_spatial
  - id: lhs_layout  # C13
    require: distinct_indexes(lhs_layout, lhs.rank)
    error: >-
      dimension_numbers must name each dimension of lhs once,
      got {lhs_layout}{negative_hint(lhs_layout, rank)}

  - let: rhs_layout = [rhs_out_feature, rhs_in_feature] + rhs_spatial
  - id: rhs_layout  # C18
    require: distinct_indexes(rhs_layout, rhs.rank)
    error: >-
      dimension_numbers must name each dimension of rhs once,
      got {rhs_layout}{negative_hint(rhs_layout, rank)}

  - let: output_layout = [output_batch, output_feature] + output_spatial
  - id: output_layout  # C20
    require: distinct_indexes(output_layout, rank)
    error: >-
      dimension_numbers must name each dimension of the output once,
      got {output_layout}{negative_hint(output_layout, rank)}

  # The features.
  - id: group_count_positive  # C21
    require: feature_group_count >= 1
    error: feature_group_count {feature_group_count} must be at least one

  - let: in_features = lhs.shape[lhs_feature]
  - id: in_features_divisible  # C11
    require: in_features % feature_group_count == 0
    error: the {in_features} features of lhs do not divide into {feature_group_count} groups

  - let: group_features = in_features // feature_group_count
  - id: kernel_in_features  # C14
    require: rhs.shape[rhs_in_feature] == group_features
    error: >-
      rhs takes {rhs.shape[rhs_in_feature]} input features,
      but lhs has {group_features} per feature group

  - let: out_features = rhs.shape[rhs_out_feature]
  - id: out_features_divisible  # C16
    require: out_features % feature_group_count == 0
    error: >-
      the {out_features} output features of rhs do not divide into {feature_group_count} groups

  # The window. XLA would read an empty lhs_dilation as all ones; like C5, this op refuses it.
  - id: window_lengths  # C2, C5, C7
    require: len(window_strides) == len(lhs_dilation) == len(rhs_dilation) == spatial_rank
    error: >-
      window_strides {window_strides}, lhs_dilation {lhs_dilation} and rhs_dilation {rhs_dilation}
      must each have {spatial_rank} entries, one per spatial dimension

  - id: dilations_positive  # C6, C8
    for: dilation in lhs_dilation + rhs_dilation
    require: dilation >= 1
    error: lhs_dilation {lhs_dilation} and rhs_dilation {rhs_dilation} must be positive

  # StableHLO numbers no constraint for this, yet XLA cannot compile it.
  - id: kernel_not_empty
    for: d in rhs_spatial
    require: rhs.shape[d] >= 1
    error: spatial dimension {d} of rhs {rhs.shape} must not be empty

  - let: window_rank = spatial_rank
  - let: base_sizes = [lhs.shape[d] for d in lhs_spatial]
  - let: base_dilations = lhs_dilation
  - let: window_dimensions = [rhs.shape[d] for d in rhs_spatial]
  - let: window_dilations = rhs_dilation
  - use: window_counts  # C3, C4
  - use: precision_without_algorithm  # C24
