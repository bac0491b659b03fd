op: XlaRecv
traits: [effectful]
function: recv
doc: |
  Takes the oldest tensor from a channel, and waits for one if there is none.

  A wait that times out raises. So does a tensor of another dtype or shape, which stays queued.

attrs:
  dtype:
    type: dtype
    doc: The dtype that is expected.
  tensor_name:
    type: string
    doc: The name of the channel.
  shape:
    type: list[int]
    doc: The shape that is expected, fully known.
  timeout:
    type: float
    default: absent
    doc: How many seconds to wait, if not `XLAOPS_CHANNEL_TIMEOUT` or else 60.

constraints:
  - id: shape_not_negative
    for: size in shape
    require: size >= 0
    error: shape must be fully known, with no negative size, got {shape}

outputs:
  received:
    spec: tensor(dtype, shape)
    doc: What was sent.

example: |
  >>> jax.jit(lambda x: xlaops.send(x + 1, "step"))(jnp.int32(41))
  >>> int(jax.jit(lambda: xlaops.recv("int32", "step", []))())
  42
