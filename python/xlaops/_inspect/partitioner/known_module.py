"""A module whose partition is known, to tell whether XLA's passes still do what we rely on.

It needs shardings propagated, a call inlined, a loop counted, a repeated product shared, bfloat16
and lines kept, a sum left where it is, and a result kept on the host.
"""

from xlaops._inspect.partitioner.lowered import Request
from xlaops._inspect.partitioner.summary import Summary

_TEXT = """
module @known attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["a"=2, "b"=2]>
  func.func public @main(
    %x: tensor<256x256xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>},
    %w: tensor<256x256xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}
  ) -> (tensor<256x256xbf16>, tensor<256x256xbf16>) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %last:2 = stablehlo.while(%step = %zero, %y = %x) : tensor<i32>, tensor<256x256xbf16>
    cond {
      %three = stablehlo.constant dense<3> : tensor<i32>
      %more = stablehlo.compare LT, %step, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %next = stablehlo.add %step, %one : tensor<i32>
      %z = func.call @layer(%y, %w)
        : (tensor<256x256xbf16>, tensor<256x256xbf16>) -> tensor<256x256xbf16>
      stablehlo.return %next, %z : tensor<i32>, tensor<256x256xbf16>
    }
    %away = stablehlo.custom_call @annotate_device_placement(%w) {
      has_side_effect = true, mhlo.frontend_attributes = {_xla_buffer_placement = "pinned_host"}
    } : (tensor<256x256xbf16>) -> tensor<256x256xbf16>
    return %last#1, %away : tensor<256x256xbf16>, tensor<256x256xbf16>
  }
  func.func private @layer(%y: tensor<256x256xbf16>, %w: tensor<256x256xbf16>)
      -> tensor<256x256xbf16> {
    %first = stablehlo.dot_general %y, %w, contracting_dims = [1] x [0]
      : (tensor<256x256xbf16>, tensor<256x256xbf16>) -> tensor<256x256xbf16>
    %again = stablehlo.dot_general %y, %w, contracting_dims = [1] x [0]
      : (tensor<256x256xbf16>, tensor<256x256xbf16>) -> tensor<256x256xbf16>
    %none = stablehlo.constant dense<0.0> : tensor<bf16>
    %sum = stablehlo.reduce(%first init: %none) applies stablehlo.add across dimensions = [0]
      : (tensor<256x256xbf16>, tensor<bf16>) -> tensor<256xbf16> loc(#sum)
    %each = stablehlo.broadcast_in_dim %sum, dims = [1] : (tensor<256xbf16>) -> tensor<256x256xbf16>
    %z = stablehlo.multiply %each, %again : tensor<256x256xbf16>
    return %z : tensor<256x256xbf16>
  }
}
#line = loc("layer"("known.py":7:1))
#sum = loc("reduce_sum"(#line))
"""

REQUEST = Request(_TEXT.encode(), 4, True, [False, False], [True, True])
EXPECTED = {
    "collectives": [("all-reduce", "bf16[256]", 3, ((0, 2), (1, 3)))],
    "their lines": [7],
    "flops": [2 * 128 * 256 * 256],
    "bytes of results": [128 * 256 * 2, 0],
    "replicas of arguments": [((0, 1), (2, 3)), ((0, 1, 2, 3),)],
}


def facts(summary: Summary) -> dict[str, object]:
    """Returns what `EXPECTED` lists, for a summary of this module."""
    sent, steps = summary.transfers, (step for part in summary.regions for step in part.steps)
    groups: dict[int | None, object] = dict(enumerate(summary.groups))
    lines = [0, *(summary.frames[frame - 1].line for frame, _ in summary.origins)]
    return {
        "collectives": [(c.kind, c.shape, c.runs, summary.groups[c.groups]) for c in sent],
        "their lines": [lines[c.place[0]] for c in sent],
        "flops": [step.product.flops for step in steps if step.product],
        "bytes of results": [result.bytes for result in summary.results],
        "replicas of arguments": [groups.get(x.replicas) for x in summary.arguments],
    }
