"""The one training loop.

Every random draw of a step comes from (seed, step, rank), so a run that is killed and started
again ends with the very weights of an unbroken one.
"""

import json
import math
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from tqdm import tqdm

from cldps_lib import checkpoints
from cldps_lib.checkpoints import Network
from cldps_lib.devices import join_group, mixed_precision, pick_device
from cldps_lib.errors import DivergenceError, InputError, check_choice
from cldps_lib.images.files import PathLike
from cldps_lib.soap import Soap

OPTIMISERS: dict[str, Any] = {
    "soap": Soap,
    "adamw": torch.optim.AdamW,
    "sgd": lambda parameters, **rates: torch.optim.SGD(parameters, momentum=0.9, **rates),
}


class Task(nn.Module):
    """What to learn. `forward(step, rng)` draws a batch and returns named losses, which are summed.

    `network` is what gets saved, and `settings` (JSON) says how its batches and losses are made.
    """

    network: Network
    settings: dict[str, Any]

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def after_step(self) -> None:
        """Update whatever the optimiser does not."""


@dataclass(frozen=True)
class Plan:
    """How long and how fast to learn. Training ends at `steps` or `minutes`, whichever is first."""

    steps: int | None = None
    minutes: float | None = None
    optimiser: str = "soap"
    lr: float = 1e-3
    weight_decay: float = 0.2  # without normalisation, only this stops the weights drifting up
    warmup: int = 20  # steps
    decay: str = "linear"  # "linear" holds the rate for the first 30% of the budget
    clip: float = 1.0  # the largest gradient norm
    seed: int = 0

    def __post_init__(self) -> None:
        budgets = [budget for budget in (self.steps, self.minutes) if budget is not None]
        if not budgets or min(budgets) <= 0:
            raise InputError("Training needs a budget: give steps or minutes, above zero.")
        check_choice("optimiser", self.optimiser, OPTIMISERS)
        check_choice("decay", self.decay, ("linear", "cosine"))

    def progress(self, step: int, seconds: float) -> float:
        return max(step / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf))

    def rate(self, step: int, progress: float) -> float:
        cosine = (1 + math.cos(math.pi * progress)) / 2
        decay = cosine if self.decay == "cosine" else min(1, (1 - progress) / 0.7)
        return self.lr * min(1, (step + 1) / self.warmup) * decay


class _Run:
    """A training run's state, and its two files: the checkpoint and what resuming needs."""

    def __init__(self, task: Task, plan: Plan, path: Path, world: int) -> None:
        self.task, self.plan, self.path = task, plan, path
        self.state_path = path.with_suffix(".resume")
        self.parameters = [p for p in task.parameters() if p.requires_grad]
        self.optimiser = OPTIMISERS[plan.optimiser](
            self.parameters, lr=plan.lr, weight_decay=plan.weight_decay
        )
        recipe = {k: v for k, v in asdict(plan).items() if k not in ("steps", "minutes")}
        settings = {**task.settings, **recipe, "processes": world}
        self.settings = json.loads(json.dumps(settings))
        self.identity = {**self.settings, **json.loads(json.dumps(task.network.config))}
        self.earlier = list(task.network.history)
        self.identity["start"] = [[run["steps"], run["minutes"]] for run in self.earlier] or None
        self.step, self.seconds = 0, 0.0
        self.losses: dict[str, list[float]] = {}

    def resume(self) -> None:
        if not self.state_path.exists():
            if self.path.exists():
                raise InputError(f"{self.path} exists already. Choose another name or delete it.")
            return
        tensors, header = checkpoints.read(self.state_path)
        before = header["identity"]
        if changed := [k for k in before | self.identity if before.get(k) != self.identity.get(k)]:
            raise InputError(
                f"{self.path} was trained with other settings ({', '.join(changed)}). Choose "
                f"another name, or delete it and {self.state_path.name}."
            )
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = tensor
        self.task.load_state_dict(groups.pop("task"))
        self.losses = {name: values.tolist() for name, values in groups.pop("loss").items()}
        state = {int(index): values for index, values in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
        self.step, self.seconds = header["step"], header["seconds"]

    def record(self) -> None:
        """Put this run, with its loss curves at up to 100 points, into the network's history."""
        bins = np.array_split(np.arange(self.step), min(self.step, 100))
        curves = {"step": [int(steps[-1]) + 1 for steps in bins]}
        for name, values in self.losses.items():
            curves[name] = np.round([np.mean(values[s[0] : s[-1] + 1]) for s in bins], 5).tolist()
        facts = {"steps": self.step, "minutes": round(self.seconds / 60, 2), "curves": curves}
        self.task.network.history = [*self.earlier, self.settings | facts]

    def save(self) -> None:
        groups = {
            "task": self.task.state_dict(),
            "loss": {name: torch.tensor(values) for name, values in self.losses.items()},
            **self.optimiser.state_dict()["state"],
        }
        tensors = {f"{g}/{name}": t for g, group in groups.items() for name, t in group.items()}
        header = {"identity": self.identity, "step": self.step, "seconds": self.seconds}
        checkpoints.write(self.state_path, tensors, {"kind": "training state", **header})
        checkpoints.save(self.task.network, self.path)

    def advance(self, model: nn.Module, progress: float, rank: int) -> float:
        """Take one optimiser step, and return its loss."""
        rng = np.random.default_rng([self.plan.seed, self.step, rank])
        torch.manual_seed(int(rng.integers(2**63)))
        with mixed_precision(self.task.device):
            losses = model(self.step, rng)
        total = torch.stack(list(losses.values())).sum()
        self.optimiser.zero_grad()
        total.backward()
        if not nn.utils.clip_grad_norm_(self.parameters, self.plan.clip).isfinite():
            raise DivergenceError(f"Training diverged at step {self.step}. Lower the rate, lr.")
        self.optimiser.param_groups[0]["lr"] = self.plan.rate(self.step, progress)
        self.optimiser.step()
        self.task.after_step()
        self.step += 1
        for name, loss in losses.items():
            self.losses.setdefault(name, []).append(loss.item())
        return total.item()


def train(
    task: Task,
    plan: Plan,
    path: PathLike,
    *,
    device: str | None = None,
    save_every: float = 60,
    progress: bool = True,
) -> Network:
    """Train `task.network`, saving it to `path` every `save_every` seconds, and return it.

    The same call resumes a run that was stopped, and a larger budget continues a finished one.
    """
    where = pick_device(device)
    rank, world = join_group(where)
    task.to(where, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    run = _Run(task, plan, Path(path), world)
    run.resume()
    model = nn.parallel.DistributedDataParallel(task) if world > 1 else task

    def checkpoint() -> None:
        run.record()
        if rank == 0:
            run.save()

    start, saved = time.monotonic() - run.seconds, run.seconds
    done = plan.progress(run.step, run.seconds)
    layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    hidden = rank > 0 or not progress
    with tqdm(total=1, initial=min(done, 1), bar_format=layout, disable=hidden) as bar:
        while done < 1:
            loss = run.advance(model, done, rank)
            clock = [time.monotonic() - start]
            if world > 1:  # one clock, so that every process stops at the same step
                dist.broadcast_object_list(clock)
            run.seconds = clock[0]
            done = plan.progress(run.step, run.seconds)
            bar.set_postfix(step=run.step, loss=f"{loss:.4f}", refresh=False)
            bar.update(min(done, 1) - bar.n)
            if run.seconds - saved >= save_every:
                checkpoint()
                saved = run.seconds
    checkpoint()
    return task.network.eval().requires_grad_(False)
