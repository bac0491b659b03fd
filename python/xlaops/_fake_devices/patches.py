"""The table of everything that is patched for fake devices, and the contexts that apply it.

A patch holds until its context ends, in the thread that entered it and in those that it starts. A
script has its process to itself, so its patches hold in all threads.
"""

import builtins
import io
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import mesh_utils, multihost_utils
from jax.sharding import AbstractDevice, AbstractMesh, Mesh

from xlaops._fake_devices import (
    checkpoints,
    cluster,
    compiling,
    disguise,
    eager,
    files,
    hosts,
    placing,
    queries,
    threads,
    watching,
)
from xlaops._fake_devices.devices import FakeDevice, is_fake
from xlaops._jax import current_mesh, importing, patching
from xlaops._jax.patching import Replacements

_NEEDS_REAL_ARRAYS = re.compile(
    r"non-IFRT devices|\[jaxlib\.\w+\.Device\]|FakeDevice'|Unallocated\b"
)
_PALLAS = "jax.experimental.pallas.tpu"

#: These would make or place an array without asking the current trace.
_ARRAYS: Replacements = {
    (jax, "set_mesh"): placing.set_mesh,
    (jax.sharding, "get_mesh"): placing.as_if_eager,
    (jax, "ensure_compile_time_eval"): placing.compile_time_eval,
    (jax, "device_put"): placing.device_put,
    (jax, "device_get"): placing.device_get,
    (jax, "default_device"): placing.default_device,
    (jax, "make_array_from_callback"): placing.from_callback,
    (jax, "make_array_from_process_local_data"): hosts.from_local_data,
    (jax, "make_array_from_single_device_arrays"): placing.from_shards,
    (multihost_utils, "host_local_array_to_global_array"): hosts.host_local_to_global,
    (multihost_utils, "global_array_to_host_local_array"): hosts.global_to_host_local,
    **{
        (jnp, name + ending): placing.filled
        for name in ("zeros", "ones", "empty", "full")
        for ending in ("", "_like")
    },
    (lax, "full"): placing.filled,
    (lax, "full_like"): placing.filled,
    (threading.Thread, "start"): threads.start,
    (ThreadPoolExecutor, "submit"): threads.submit,
}
_CLUSTER: Replacements = {
    (jax.distributed, "initialize"): cluster.do_nothing,
    (jax.distributed, "shutdown"): cluster.do_nothing,
}
#: Only a whole script needs these. Most would harm its files, or wait for other processes.
_SCRIPT: Replacements = {
    (jax.config, "update"): cluster.update_config,
    (multihost_utils, "reached_preemption_sync_point"): lambda own, step: False,
    (jnp, "asarray"): placing.as_array,
    (jnp, "array"): placing.as_array,
    (FakeDevice, "memory_stats"): queries.memory_in_use,
    (builtins, "open"): files.open_file,
    (io, "open"): files.open_file,
    **{(np, name): files.save_arrays for name in ("save", "savez", "savez_compressed")},
}


def _orbax(ocp: Any) -> Replacements:
    """These would read a checkpoint's data, or write a checkpoint of arrays that have none."""
    handlers = ocp.type_handlers
    savers = ocp.CheckpointManager, ocp.Checkpointer, ocp.AsyncCheckpointer
    return {
        (handlers.ArrayHandler, "deserialize"): checkpoints.restore_arrays,
        (handlers.SingleReplicaArrayHandler, "deserialize"): checkpoints.restore_arrays,
        (handlers.NumpyHandler, "deserialize"): checkpoints.restore_to_host,
        **{(saver, "save"): checkpoints.save for saver in savers},
    }


def _orbax_v1(v1: Any) -> Replacements:
    return {(v1, name): checkpoints.save for name in dir(v1) if name.startswith("save")}


#: `libraries.patched` applies these, by the name of their module.
LIBRARIES = {"orbax.checkpoint": _orbax, "orbax.checkpoint.experimental.v1": _orbax_v1}


def _devices(answers: queries.Queries) -> Replacements:
    """These would ask JAX's real backend about its devices and processes, or use them."""
    return {
        (jax, "devices"): answers.devices,
        (jax, "local_devices"): answers.local_devices,
        (jax, "device_count"): answers.device_count,
        (jax, "local_device_count"): answers.local_device_count,
        (jax, "process_count"): answers.process_count,
        (jax, "host_count"): answers.process_count,
        (jax, "process_index"): answers.process_index,
        (jax, "host_id"): answers.process_index,
        (jax, "process_indices"): answers.process_indices,
        (jax, "default_backend"): answers.platform,
        (jax.export, "default_export_platform"): answers.platform,
        (jax.extend.backend, "get_backend"): answers.backend,
        (jax.extend.backend, "get_default_device"): answers.default_device,
        (jax.extend.backend, "backends"): answers.backends,
        (jax, "pmap"): hosts.pmap,
        (Mesh, "local_mesh"): hosts.local_mesh,
        (multihost_utils, "sync_global_devices"): hosts.sync_global_devices,
        (multihost_utils, "assert_equal"): hosts.assert_equal,
        (multihost_utils, "broadcast_one_to_all"): hosts.broadcast_one_to_all,
        (multihost_utils, "process_allgather"): hosts.process_allgather,
        (jax.stages.Traced, "lower"): compiling.lower,
        (jax, "make_mesh"): queries.with_all_devices,
        (mesh_utils, "create_device_mesh"): queries.with_all_devices,
        (mesh_utils, "create_hybrid_device_mesh"): queries.with_all_devices,
    }


def _disguise(chip: FakeDevice) -> Replacements:
    """These make real CPU devices pass for TPUs."""
    return {
        (jax, "default_backend"): lambda own: chip.platform,
        (jax.export, "default_export_platform"): lambda own: chip.platform,
        (jax, "devices"): disguise.on_cpu,
        (jax, "local_devices"): disguise.on_cpu,
        (jax, "device_count"): disguise.on_cpu,
        (jax, "local_device_count"): disguise.on_cpu,
        (jax.extend.backend, "get_backend"): disguise.on_cpu,
        (jax.Device, "platform"): disguise.attribute(chip.platform),
        (jax.Device, "device_kind"): disguise.attribute(chip.device_kind),
        (jax.Device, "memory_stats"): lambda own, device: chip.memory_stats(),
        (jax.Device, "__getattr__"): disguise.missing_attributes(chip),
        (sys.modules[jax.Device.__module__].Client, "platform"): disguise.attribute(chip.platform),
    }


@contextmanager
def _pallas_disguise(chip: FakeDevice) -> Iterator[None]:
    """Pallas reads the chip from the current mesh, which names the CPU."""
    pallas = sys.modules[_PALLAS]
    tpu_info = sys.modules[pallas.is_tpu_device.__module__]
    table: Replacements = {
        (tpu_info, "get_device_kind"): lambda own: chip.device_kind,
        (tpu_info, "get_num_device_cores"): lambda own: chip.num_cores,
    }
    pallas.get_tpu_info.cache_clear()
    try:
        # The import of Pallas, which applies this, may happen in any thread.
        with patching.replaced(table):
            yield
    finally:
        pallas.get_tpu_info.cache_clear()


def _applied(table: Replacements) -> AbstractContextManager[None]:
    return patching.replaced(table, all_threads=False)


@contextmanager
def allocating_little() -> Iterator[None]:
    """Eager code gets an `Unallocated` for each array that is large or on fake devices."""
    with _applied(_ARRAYS), eager.tracing():
        try:
            yield
        except Exception as error:
            annotate(error)
            raise


def annotate(error: BaseException) -> None:
    """Explains an error by which JAX's native code refuses a fake device or an array on one."""
    if isinstance(error, MemoryError) or _NEEDS_REAL_ARRAYS.search(str(error)):
        advice = watching.current().advice
        error.add_note(f"xlaops: nothing can be compiled or run on fake devices. {advice}")


@contextmanager
def for_script(devices: Sequence[FakeDevice], watcher: watching.Watcher) -> Iterator[None]:
    """Applies all that a whole script needs, in every thread of its process."""
    table = {**_ARRAYS, **_CLUSTER, **_SCRIPT, **_devices(queries.Queries(devices))}
    with (
        patching.replaced(table),
        _on_chip(devices[0]),
        eager.tracing(),
        watching.by(watcher),
        cluster.joined(devices[0].client.process_index()),
    ):
        yield


def _on_chip(device: FakeDevice) -> AbstractContextManager[None]:
    """No mesh is current, but Pallas learns which chip this is."""
    chip = AbstractDevice(device.device_kind, device.num_cores, device.platform)
    return current_mesh.using(AbstractMesh((), (), abstract_device=chip))


@contextmanager
def seen(devices: Sequence[FakeDevice]) -> Iterator[None]:
    """JAX and Pallas report these devices, no mesh is current, and little is allocated."""
    with _applied(_devices(queries.Queries(devices))), _on_chip(devices[0]), allocating_little():
        yield


def devices_seen(mesh: Mesh) -> AbstractContextManager[None]:
    """The mesh's devices are `seen` if they are fake."""
    if not is_fake(mesh):
        return nullcontext()
    return seen(list(mesh.devices.flat))


@contextmanager
def entered(mesh: Mesh) -> Iterator[None]:
    """Makes any mesh the current one. If its devices are fake, they are `seen` too."""
    with devices_seen(mesh), current_mesh.entered(mesh):
        yield


def in_no_cluster() -> AbstractContextManager[None]:
    """`jax.distributed.initialize` does nothing, since no other process is running."""
    return _applied(_CLUSTER)


@contextmanager
def disguised_as(chip: FakeDevice) -> Iterator[None]:
    """Real CPU devices pass for this chip wherever the program or Pallas asks.

    JAX itself still compiles for the CPU, so `lax.platform_dependent` takes the CPU's branch.
    """
    with (
        _applied(_disguise(chip)),
        ExitStack() as stack,
        importing.once_imported(_PALLAS, lambda: stack.enter_context(_pallas_disguise(chip))),
    ):
        yield
