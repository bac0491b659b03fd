"""The transfer functions: the facts about an equation's results, from those of its operands."""
