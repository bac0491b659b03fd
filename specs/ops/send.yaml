op: XlaSend
traits: [effectful]
function: send
doc: |
  Hands a tensor to the XlaRecv of the same name, in another computation of this process.

  A channel is first in, first out. A send to a full channel waits, and raises if it times out.

dtypes:
  T: any

inputs:
  tensor:
    type: tensor[T]
    doc: What to send.

attrs:
  tensor_name:
    type: string
    doc: The name of the channel.
  timeout:
    type: float
    default: absent
    doc: How many seconds to wait, if not `XLAOPS_CHANNEL_TIMEOUT` or else 60.

example: |
  >>> xlaops.send([1.0, 2.0], "weights")
  >>> xlaops.recv("float32", "weights", [2]).tolist()
  [1.0, 2.0]
