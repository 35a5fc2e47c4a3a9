"""A training run's two files: its checkpoint, and beside it all that resuming needs."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cldps_lib import checkpoints
from cldps_lib.checkpoints import Network
from cldps_lib.errors import DivergenceError, InputError
from cldps_lib.images.files import check_destination

CURVE_POINTS = 100
LATER_SETTINGS = ("data_contents", "start_contents", "cell", "field")  # older files lack them
FREE = ("warmup", "processes")  # which may change as a run goes on


class State:
    """The progress of `task` and its optimiser, under `settings` (JSON), towards `path`."""

    def __init__(
        self,
        task: nn.Module,
        optimiser: torch.optim.Optimizer,
        settings: dict[str, Any],
        path: Path,
    ) -> None:
        self.task, self.optimiser, self.path = task, optimiser, path
        self.network: Network = task.network  # type: ignore[assignment]
        self.state_path = path.with_name(f"{path.name.removesuffix('.safetensors')}.resume")
        self.settings, self.earlier = json.loads(json.dumps(settings)), list(self.network.history)
        self.identity = self.settings | json.loads(json.dumps(self.network.config))
        self.identity["start"] = [[run["steps"], run["minutes"]] for run in self.earlier] or None
        self.step, self.seconds = 0, 0.0
        self.losses: dict[str, list[float]] = {}

    def _owns_checkpoint(self, header: dict[str, Any]) -> bool:
        """Whether the file at `path`, or its absence, fits a stored state."""
        if not os.path.lexists(self.path):
            return header.get("checkpoint", self.state_path.stem + ".safetensors") == self.path.name
        try:
            *earlier, last = checkpoints.read(self.path)[1]["training"]
        except KeyError, ValueError:
            return False
        settings = last.keys() - {"steps", "minutes", "curves", *LATER_SETTINGS, *FREE}
        alike = all(last[name] == header["identity"].get(name) for name in settings)
        starts = [[run["steps"], run["minutes"]] for run in earlier] or None
        return alike and starts == header["identity"]["start"] and last["steps"] <= header["step"]

    def resume(self) -> None:
        """Take up this run's stored state if there is one. Any other file is in the way."""
        check_destination(self.path, (), overwrite=True)
        stored = self.state_path
        if self.path.exists() and not stored.exists():
            stored = self.path.with_suffix(".resume")  # release 0.2's name, whatever the suffix
        exists = f"{self.path} exists already. Choose another name or delete it."
        if not stored.exists():
            if self.path.exists():
                raise InputError(exists)
            return
        tensors, header = checkpoints.read(stored)
        if header.get("kind") != "training state" or not self._owns_checkpoint(header):
            other = f"{stored} belongs to another checkpoint. Choose another name."
            raise InputError(exists if self.path.exists() else other)
        now = self.identity
        before = {name: now.get(name) for name in LATER_SETTINGS} | header["identity"]
        if changed := [
            name for name in now if name not in FREE and before.get(name) != now.get(name)
        ]:
            raise InputError(
                f"{self.path} was trained with other settings ({', '.join(changed)}). Choose "
                f"another name, or delete it and {stored.name}."
            )
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = tensor
        # An earlier release may have kept other pools of examples, which fill again.
        pools, known = dict(self.task.named_buffers(recurse=False)), self.task.state_dict()
        kept = {key: z for key, z in groups.pop("task").items() if key in known or "." in key}
        checkpoints.fill(self.task, pools | kept, header)
        self.losses = {name: values.tolist() for name, values in groups.pop("loss").items()}
        moments = {int(index): values for index, values in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.step, self.seconds = header["step"], header["seconds"]

    def record(self) -> None:
        """Put this run, with its loss curves, into the network's history."""
        bins = np.array_split(np.arange(self.step), min(self.step, CURVE_POINTS))
        curves: dict[str, list[float]] = {"step": [int(steps[-1]) + 1 for steps in bins]}
        for name, values in self.losses.items():
            curves[name] = np.round([np.mean(values[s[0] : s[-1] + 1]) for s in bins], 5).tolist()
        facts = {"steps": self.step, "minutes": round(self.seconds / 60, 2), "curves": curves}
        self.network.history = [*self.earlier, self.settings | facts]

    def save(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.network.parameters()):
            raise DivergenceError(f"Training diverged at step {self.step}. Lower the rate, lr.")
        groups = {
            "task": self.task.state_dict(),
            "loss": {name: torch.tensor(values) for name, values in self.losses.items()},
            **self.optimiser.state_dict()["state"],
        }
        tensors = {f"{g}/{name}": t for g, group in groups.items() for name, t in group.items()}
        header = {"kind": "training state", "checkpoint": self.path.name, "identity": self.identity}
        checkpoints.write(
            self.state_path, tensors, header | {"step": self.step, "seconds": self.seconds}
        )
        checkpoints.save(self.network, self.path)
