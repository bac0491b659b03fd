op: XlaWhile
traits: [effectful, opaque]
function: {name: while_loop, keywords: [max_iterations]}
stablehlo: while
doc: |
  Replaces a list of tensors with `body` of them for as long as `cond` of them is true.

inputs:
  input:
    type: list[tensor]
    doc: The state before the first iteration. Its tensors may differ in dtype and shape.

attrs:
  cond:
    type: function
    doc: >-
      Takes the state, one argument per tensor, and says whether to go on.
      A number is true unless it is zero; an empty tensor is false.
  body:
    type: function
    doc: Takes the state, one argument per tensor, and returns the next state.
  max_iterations:
    type: int
    default: absent
    doc: >-
      If given, the loop stops after this many trips, and has a gradient in reverse mode. That keeps
      what each of these trips would need, whether or not it is made.

constraints:
  - id: max_iterations_in_range
    require: 0 <= max_iterations and max_iterations <= 2147483647
    error: max_iterations must be from 0 to 2147483647, got {max_iterations}

  - let: verdict = cond(input)
  - id: cond_returns_one  # C1
    require: len(verdict) == 1
    error: cond must return one tensor, got {verdict}

  # Any other tensor counts as true whatever it holds, so the loop would never end.
  - id: cond_can_be_false
    require: verdict[0].rank == 0 or 0 in verdict[0].shape
    error: cond must return a scalar, got {verdict}

  - let: next_state = body(input)
  - id: body_keeps_types  # C2
    require: next_state == input
    error: body must return the dtypes and shapes it is given, {input}, got {next_state}

outputs:
  output:  # C3
    spec: first_known(input, next_state)
    doc: The first state for which `cond` is false, or that after `max_iterations` trips.

example: |
  >>> steps, power = xlaops.while_loop([0, 1], lambda i, x: x < 100, lambda i, x: (i + 1, x * 2))
  >>> int(steps), int(power)
  (7, 128)
