"""The one training loop.

Every random draw of a step comes from (seed, step), and each process takes its share of the batch.
So a run that is killed and started again ends with the very weights of an unbroken one, and the
number of processes changes only the rounding.
"""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import numpy as np
import torch
from pydantic import Field
from torch import nn

from cldps_lib.checkpoints import Network
from cldps_lib.datasets.stream import Stream
from cldps_lib.errors import DivergenceError, InputError
from cldps_lib.images.files import PathLike, locked
from cldps_lib.images.progress import progress_bar
from cldps_lib.nn import everyones, gathered, join_group, mixed_precision, pick_device, seeded
from cldps_lib.nn.devices import spare_cores
from cldps_lib.nn.settings import Count, Positive, Rate, Settings, Unbounded, Weight
from cldps_lib.training.soap import Soap
from cldps_lib.training.state import State

Optimiser = Literal["soap", "adamw", "sgd"]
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
    stream: Stream | None = None  # of its examples, if workers may make them

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def after_step(self) -> None:
        """Update whatever the optimiser does not."""


@dataclass(frozen=True)
class TrainingConfig(Settings):
    """How long and how fast to learn. Training ends at `steps` or `minutes`, whichever is first."""

    steps: Count | None = None
    minutes: Positive | None = None
    optimiser: Optimiser = "soap"
    lr: Rate = 1e-3
    weight_decay: Weight = 0.2  # without normalisation, only this stops the weights drifting up
    warmup: Count = 20  # steps
    decay: Literal["linear", "cosine"] = "linear"  # that holds the rate for 30% of the budget
    clip: Unbounded = 1.0  # the largest gradient norm
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is None and self.minutes is None:
            raise InputError("Training needs a budget: give steps or minutes.")

    def progress(self, step: int, seconds: float) -> float:
        return max(step / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf))

    def rate(self, step: int, progress: float) -> float:
        cosine = (1 + math.cos(math.pi * progress)) / 2
        decay = cosine if self.decay == "cosine" else min(1, (1 - progress) / 0.7)
        return self.lr * min(1, (step + 1) / self.warmup) * decay


def _advance(model: nn.Module, state: State, config: TrainingConfig) -> float:
    """Take one optimiser step, and return its loss."""
    task, group = cast(Task, state.task), state.optimiser.param_groups[0]
    rng = np.random.default_rng([config.seed, state.step, 0])
    with seeded(int(rng.integers(2**63)), task.device):
        with mixed_precision(task.device):
            losses = model(state.step, rng)
        total = torch.stack(list(losses.values())).sum()
        state.optimiser.zero_grad()
        total.backward()
        norm = nn.utils.clip_grad_norm_(group["params"], config.clip)
        means = everyones(torch.stack([norm, *losses.values()])[None]).mean(0)
        size, *values = means.tolist()  # the step's one wait
        if not math.isfinite(size):
            raise DivergenceError(f"Training diverged at step {state.step}. Lower the rate, lr.")
        group["lr"] = config.rate(state.step, config.progress(state.step, state.seconds))
        state.optimiser.step()
        task.after_step()
    state.step += 1
    for name, value in zip(losses, values, strict=True):
        state.losses.setdefault(name, []).append(value)
    return sum(values)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, and raise the first of them once the block has ended."""
    caught: list[int] = []
    main = threading.current_thread() is threading.main_thread()  # no other gets signals
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    handlers = {n: signal.signal(n, lambda number, frame: caught.append(number)) for n in numbers}
    try:
        yield caught
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])
        raise KeyboardInterrupt  # its handler went on, but the run is not finished


def train(
    task: Task,
    config: TrainingConfig,
    path: PathLike,
    *,
    device: str | None = None,
    workers: int | None = None,
    save_every: float = 60,
    progress: bool = True,
) -> Network:
    """Train `task.network`, and return it.

    It is saved to `path` every `save_every` seconds, and on Ctrl-C or SIGTERM. The same call
    resumes a run that was stopped, and a larger budget continues a finished one. `workers` make the
    examples; the default is the cores that a GPU leaves free.
    """
    where = pick_device(device)
    rank, world = join_group(where)
    stream = task.stream or Stream(lambda rng: None, 0, 1)
    stream.workers = spare_cores(where) if workers is None else workers
    task.to(where, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    parameters = [p for p in task.parameters() if p.requires_grad]
    rates = {"lr": config.lr, "weight_decay": config.weight_decay}
    optimiser = OPTIMISERS[config.optimiser](parameters, **rates)
    settings = {k: v for k, v in asdict(config).items() if k not in ("steps", "minutes")}
    state = State(task, optimiser, task.settings | settings | {"processes": world}, Path(path))
    layout, hidden = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}", rank > 0 or not progress

    lock = nullcontext() if rank else locked(state.state_path)
    with lock, closing(stream), _deferred_signals() as caught:
        state.resume()
        if state.step > (config.steps or math.inf):
            raise InputError(f"{path} has had {state.step} steps already. Choose another name.")
        model = (
            nn.parallel.DistributedDataParallel(task, broadcast_buffers=False)
            if world > 1
            else task
        )
        start, saved = time.monotonic() - state.seconds, state.seconds
        done, stops = config.progress(state.step, state.seconds), []
        with progress_bar(total=1, initial=min(done, 1), bar_format=layout, disable=hidden) as bar:
            while True:
                if done < 1:
                    loss = _advance(model, state, config)
                    # Processes share a clock and their signals, so all stop at the same step.
                    reports = gathered((time.monotonic() - start, caught[:1]))
                    state.seconds, stops = reports[0][0], [n for _, own in reports for n in own]
                    done = config.progress(state.step, state.seconds)
                    bar.set_postfix(step=state.step, loss=f"{loss:.4f}", refresh=False)
                    bar.update(min(done, 1) - bar.n)
                if done >= 1 or stops or state.seconds - saved >= save_every:
                    state.record()
                    if rank == 0:
                        state.save()
                    saved = state.seconds
                if done >= 1 or stops:
                    break
        gathered(None)  # no process may exit, and so end the others, before the first has saved
        caught += stops
    return task.network.eval().requires_grad_(False)
