doc: The length of `precision_config`. Gives `precisions`.

constraints:
  - let: precisions = precision_config.operand_precision
  - id: precision_count  # XLA fills missing entries with the default.
    require: len(precisions) <= 2
    error: precision_config has {len(precisions)} entries for two operands
