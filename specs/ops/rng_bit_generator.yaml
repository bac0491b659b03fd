op: XlaRngBitGenerator
function: {name: rng_bit_generator}
stablehlo: rng_bit_generator
doc: |
  Gives random bits, and the state to draw the next ones from.

  The same state gives the same bits on one kind of device. `AUTO_SELECT` may differ between kinds.

dtypes:
  T: [uint32, uint64]

inputs:
  algorithm:
    type: int
    names: {PHILOX: 1, THREEFRY: 2, AUTO_SELECT: 3, RNG_PHILOX: 1, RNG_THREE_FRY: 2, RNG_DEFAULT: 3}
    doc: >-
      1 or `"philox"`, 2 or `"threefry"`, 3 or `"auto_select"`, or a member of `tf.random.Algorithm`
      or of `lax.RandomAlgorithm`.
  initial_state:
    type: tensor[T]
    doc: >-
      Two uint64, or three but for `THREEFRY`. Without `jax_enable_x64`, give each as two uint32,
      the low half first.
  shape:
    type: list[int]
    doc: The shape of the bits.

attrs:
  dtype:
    type: dtype
    default: uint64
    doc: An integer dtype of 8 bits or more.

constraints:
  - id: algorithm_known
    require: 1 <= algorithm <= 3
    error: algorithm must be 1 (PHILOX), 2 (THREEFRY) or 3 (AUTO_SELECT), got {algorithm}

  - let: words = [2] if algorithm == 2 else [2, 3]
  - let: shapes = [[count * (1 if T == uint64 else 2)] for count in words]
  - id: state_size  # C2
    require: initial_state.rank == 1 and initial_state.shape in shapes
    error: >-
      initial_state of dtype {T} must have one of the shapes {shapes}, got {initial_state.shape};
      without jax_enable_x64, give each uint64 as two uint32

  - id: shape_not_negative
    for: size in shape
    require: size >= 0
    error: shape must have no negative size, got {shape}

  - id: bits_are_integers
    require: dtype in integer and bits(dtype) >= 8
    error: dtype must be an integer of 8 bits or more, got {dtype}

outputs:
  output_key:  # C1
    spec: tensor(T, [initial_state.shape[0]])
    doc: The state after this draw.
  output:
    spec: tensor(dtype, shape)
    doc: The bits.

example: |
  >>> state, bits = xlaops.rng_bit_generator(1, np.zeros(6, "uint32"), [2], "uint32")
  >>> state.tolist(), [hex(word) for word in bits.tolist()]
  ([0, 0, 1, 0, 0, 0], ['0x6627e8d5', '0xe169c58d'])
