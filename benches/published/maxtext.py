"""Partitions MaxText's own train step for published runs, and stores what the estimates read.

`score.py` runs this once for each checkout, which is on its `PYTHONPATH`, with the folder for the
results and the ids of the runs.
"""

import importlib
import importlib.machinery
import pickle
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import jax
from jax.sharding import Mesh

from xlaops._inspect import lowering
from xlaops._inspect.partitioner import lowered
from xlaops._inspect.partitioner.partitioning import Partitioner
from xlaops._program import building, meshes

from .runs import Run, Stored, read

#: They come after a run's own settings, so that nothing reaches a cloud or a disk.
SWITCHED_OFF = (
    *("enable_checkpointing", "enable_tensorboard", "gcs_metrics", "log_config"),
    *("enable_goodput_recording", "monitor_goodput", "enable_gcp_goodput_metrics"),
    *("monitor_step_time_deviation", "managed_mldiagnostics", "use_vertex_tensorboard"),
)
OFFLINE = ["skip_jax_distributed_system=True", "dataset_type=synthetic", "jax_cache_dir="]
OFFLINE += [f"{name}=False" for name in SWITCHED_OFF]


def _module(name: str) -> Any:
    return importlib.import_module(f"maxtext.{name}")


def _train_step(settings: list[str], entered: ExitStack) -> tuple[Any, Any]:
    """Follows MaxText's `train_compile.py` up to where it would compile."""
    utilities, shardings = _module("utils.maxtext_utils"), _module("utils.sharding")
    configs = _module("configs.pyconfig")
    config = configs.initialize(["", str(Path(configs.__file__).with_name("base.yml")), *settings])
    mesh = Mesh(utilities.create_device_mesh(config), config.mesh_axes)
    entered.enter_context(
        importlib.import_module("flax.linen").logical_axis_rules(config.logical_axis_rules)
    )
    jax.set_mesh(mesh)
    arguments, _, of_state, _, model = _module(
        "trainers.pre_train.train_compile"
    ).get_shaped_inputs(mesh, config)
    of_weights, of_state = shardings.maybe_update_params_sharding_with_opt(config, of_state)
    step, *options = utilities.get_functional_train_with_signature(
        _module("trainers.pre_train.train").train_step,
        shardings.get_input_data_sharding(config, mesh),
        shardings.build_zero1_input_state_mesh_shardings(config, of_state, of_weights),
        model,
        config,
        of_weights,
    )
    names = "in_shardings", "out_shardings", "static_argnums", "donate_argnums"
    return jax.jit(step, **dict(zip(names, options, strict=True))), arguments


def partition(run: Run, partitioner: Partitioner) -> Stored:
    def store(step: Any, *arguments: Any) -> Stored:
        program = lowering.lower(step, arguments, flat)
        partitioner.submit(
            lowered.request(program.lowered, program.step.jaxpr if program.step else None)
        )
        summary = partitioner.result(flat.size).summary
        return Stored(summary, program.mesh.device_ids, program.mesh.axis_names)

    flat = meshes.tpu_mesh(run.topology, {"all": run.topology.device_count}, explicit=False, op="")
    with ExitStack() as entered:
        output = entered.enter_context(tempfile.TemporaryDirectory())
        settings = [*run.settings, *OFFLINE, "run_name=score", f"base_output_directory={output}"]
        return building.use(lambda _: _train_step(settings, entered), flat, store, op="")


def _without_tensorflow() -> None:
    """The fork imports TensorFlow for input pipelines that it does not call here."""
    # These would use it if they found it.
    for name in (
        "flax.io",
        "flax.linen",
        "flax.nnx",
        "orbax.checkpoint",
        "transformers",
        "grain.python",
    ):
        importlib.import_module(name)
    for name in "tensorflow", "tensorflow_datasets", "tensorflow_text":
        sys.modules[name] = mock.MagicMock(
            __spec__=importlib.machinery.ModuleSpec(name, None),
            __version__="2.0.0",
            Tensor=mock.Mock,
        )


def main() -> None:
    folder, *ids = sys.argv[1:]
    del sys.argv[1:]  # Tokamax would take them for its own flags.
    runs = [run for run in read() if run.id in ids]
    if runs[0].checkout == "hunyuan3":
        _without_tensorflow()
        rule = "logical_axis_rules=[[concat_embed,[]]]"  # The fork's model uses it undeclared.
        runs = [run._replace(settings=[*run.settings, rule]) for run in runs]
    jax.config.update("jax_default_prng_impl", "unsafe_rbg")
    with Partitioner() as partitioner:
        for run in runs:
            print(f"partitioning {run.id}", file=sys.stderr)
            Path(folder, f"{run.id}.pickle").write_bytes(pickle.dumps(partition(run, partitioner)))
            jax.clear_caches()


if __name__ == "__main__":
    main()
