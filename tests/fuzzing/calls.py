"""Ties the specs to XLA: a call is either refused, or runs and gives the inferred types."""

import argparse
import collections
import faulthandler
import itertools
import math
import os
import sys
import warnings

import jax
import numpy as np

import xlaops
from every_op import COLLECTIVES, OPS, draw
from fuzzing.breakage import break_one, hide_some, tensors_of, with_tensors

MAX_MESSAGE_CHARS = 1200
#: Calls that need more elements than this, yet few enough to be allocated, are not run.
SMALL = 1 << 18
TOO_LARGE = 1 << 42
#: Rules that need the data or the devices, which `infer` does not have.
RUN_TIME_RULES = ("integer_range", "sharding_fits", "algorithm_supported", "limit")
ALGORITHM_TAG = b"\x10"
HANG_SECONDS = 120


def inferred(op, call):
    """The results, or None if the call is refused as it should be."""
    try:
        return xlaops.infer(op, **call)
    except xlaops.InvalidArgumentError as error:
        assert error.op == op and str(error).startswith(op), error
        assert error.constraint != "missing_check" and len(str(error)) < MAX_MESSAGE_CHARS, error
        return None
    except Exception as error:
        # A function attribute's own exception passes through, and no other may.
        if raised_by_attribute(error):
            return None
        raise


def raised_by_attribute(error):
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code.co_name != "fresh":
        traceback = traceback.tb_next
    return bool(traceback and traceback.tb_next)


def check_hiding(op, call, results, random):
    for vague, exact in zip(xlaops.infer(op, **hide_some(call, random)), results, strict=True):
        assert vague.dtype == exact.dtype
        if vague.shape is not None:
            assert all(a in (None, b) for a, b in zip(vague.shape, exact.shape, strict=True))


def check_broken_call(op, seed):
    call, random = draw(op, seed)
    call = break_one(call, random)
    if (results := inferred(op, call)) is None:
        return "refused"
    check_hiding(op, call, results, random)
    return "accepted"


def random_array(spec, leading, seed):
    values = np.random.default_rng(seed).integers(-2, 6, (*leading, *spec.shape), np.int8)
    return values.astype(spec.dtype)


def runner(op, call):
    """The raw op as a function of its tensors, replicated if it is a collective."""
    call = dict(call)
    replicas = call.pop("num_replicas", None)

    def run(*tensors):
        results = getattr(xlaops.raw_ops, op)(**with_tensors(call, tensors))
        return results if isinstance(results, tuple) else (results,) * (results is not None)

    return xlaops.replicate(run, replicas) if op in COLLECTIVES else run


def is_worth_running(op, call, results):
    inputs = tensors_of(call)
    windows = [math.prod(map(int, call.get("window_dimensions", ())))]
    if op in COLLECTIVES and not (inputs and 0 < (call["num_replicas"] or 0) < 100):
        return False
    if any(math.prod(filter(None, spec.shape)) >= TOO_LARGE for spec in inputs):
        return False
    largest = max((math.prod(spec.shape) for spec in results), default=0)
    can_allocate = max([math.prod(spec.shape) for spec in inputs] + windows) < SMALL
    return can_allocate and (largest < SMALL or (largest > TOO_LARGE and op != "XlaRecv"))


def names_algorithm(precision):
    if isinstance(precision, bytes):
        return ALGORITHM_TAG in precision
    return isinstance(precision, dict) and "algorithm" in precision


def check_run(op, seed):
    """Runs a valid call, or a changed one that is still accepted."""
    call, random = draw(op, seed)
    results = xlaops.infer(op, **call)
    check_hiding(op, call, results, random)
    for _ in range(seed % 2 * 30):
        other = break_one(call, random)
        if (others := inferred(op, other)) is not None and is_worth_running(op, other, others):
            call, results = other, others
            break
    leading = (call["num_replicas"],) if op in COLLECTIVES else ()
    arrays = [random_array(spec, leading, seed) for spec in tensors_of(call)]
    if op == "XlaRecv":
        xlaops.send(random_array(results[0], (), seed), call["tensor_name"])
    run = runner(op, call)
    # Under the caller's own jit, what a device lacks is found by JAX, and is JAX's error.
    needs_device = op == "XlaSharding" or names_algorithm(call.get("precision_config"))
    if seed % 4 < 2 and not needs_device:
        run = jax.jit(run)
    try:
        outputs = jax.block_until_ready(run(*arrays))
    except xlaops.InvalidArgumentError as error:
        assert error.constraint in RUN_TIME_RULES, error
        return "refused at run time"
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        # Under the caller's own jit, running out of memory is XLA's error.
        assert isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error), error
        assert max(math.prod(filter(None, spec.shape)) for spec in results) > TOO_LARGE, error
        return "too large"
    assert [(x.shape, x.dtype) for x in outputs] == [(leading + s.shape, s.dtype) for s in results]
    return "ran"


def run_many(check, start, count, verbose):
    outcomes = collections.Counter()
    cases = ((op, seed) for seed in itertools.count() for op in OPS)
    for number, (op, seed) in itertools.islice(enumerate(cases), start, count):
        if verbose:
            print(number, op, seed, flush=True)
        if check is check_run or number % 1000 == 0:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            outcomes[check(op, seed)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(f"{check.__name__}({op!r}, {seed}): {type(error).__name__}: {str(error)[:400]}")
        if check is check_run and number % 200 == 0:
            jax.clear_caches()
    faulthandler.cancel_dump_traceback_later()
    print(f"{check.__name__}: {dict(outcomes)}")
    return outcomes["FAILED"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--broken", type=int, default=0, help="how many calls through infer")
    parser.add_argument("--accepted", type=int, default=0, help="how many calls through XLA")
    parser.add_argument("--start", type=int, default=0, help="the number of the first call")
    parser.add_argument("--verbose", action="store_true", help="name each call, to find a crash")
    options = parser.parse_args()
    os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    warnings.simplefilter("error")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 8)
    jax.config.update("jax_enable_x64", True)
    counts = {check_broken_call: options.broken, check_run: options.accepted}
    return bool(
        sum(run_many(check, options.start, n, options.verbose) for check, n in counts.items() if n)
    )


if __name__ == "__main__":
    sys.exit(main())
