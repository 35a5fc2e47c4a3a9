"""Two CPU processes on loopback stand in for several GPUs."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from test_training import TINY

from cldps_lib import InputError, checkpoints
from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.datasets.stream import Stream
from cldps_lib.evaluation import read_table, simulate
from cldps_lib.evaluation.runs import shared_out
from cldps_lib.nn import devices, pick_device
from cldps_lib.recipes import detector, train_recipe
from cldps_lib.training import TrainingConfig

pytestmark = pytest.mark.slow


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [*launcher, *loopback, *map(str, arguments)], check=True, env=environment, timeout=300
    )


def test_sharded_evaluation_equals_one_process(command, photos, tmp_path):
    options = ["evaluate", photos, "--count", 3, "--size", 32, "--family", "zoom", "--no-lpips"]
    torchrun("-m", "cldps_lib", *options, "-o", tmp_path / "two")
    assert command(*options, "-o", tmp_path / "one", "--device", "cpu") == 0
    one, two = (
        read_table(tmp_path / n / "results.csv").drop(columns="seconds") for n in ("one", "two")
    )
    assert len(one) == 9
    pd.testing.assert_frame_equal(one, two, atol=1e-4)


DDP = """
import os, sys, torch
from cldps_lib.recipes import train_recipe
photos, folder = sys.argv[1:]
for name, settings in {recipes}.items():
    network = train_recipe(name, photos, f"{{folder}}/{{name}}.safetensors", 2, **settings)
    torch.save(network.state_dict(), f"{{folder}}/{{name}}-{{os.environ['RANK']}}.pt")
"""


def test_two_processes_match_one_at_the_same_batch_and_one_resumes_them(photos, tmp_path):
    (tmp_path / "ddp.py").write_text(DDP.format(recipes=TINY))
    torchrun(tmp_path / "ddp.py", photos, tmp_path)
    for name, settings in TINY.items():
        first, second = (torch.load(tmp_path / f"{name}-{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first, second, atol=0, rtol=0)
        two = train_recipe(name, photos, tmp_path / f"{name}.safetensors", 3, **settings)
        train_recipe(name, photos, tmp_path / f"{name}-alone.safetensors", 2, **settings)
        one = train_recipe(name, photos, tmp_path / f"{name}-alone.safetensors", 3, **settings)
        for loss, curve in one.history[-1]["curves"].items():
            assert two.history[-1]["curves"][loss] == pytest.approx(curve, rel=0.02, abs=2e-3), name
    queue = checkpoints.read(tmp_path / "paper.resume")[0]["task/moco.queue"]
    assert not torch.equal(queue[:4], queue[4:8])  # each process brought its own batch


def test_processes_see_disjoint_examples_which_make_up_one_processs_batch(monkeypatch):
    def seen(rank, world, seed=0):
        monkeypatch.setattr(devices, "_place", lambda: (rank, world))
        stream = Stream(lambda rng: rng.random(), seed, batch=4, reuse=3, window=8)
        return [[x for x, _ in stream.draw(n, np.random.default_rng(n))] for n in range(9)]

    first, second = seen(0, 2), seen(1, 2)
    assert np.array_equal(np.hstack([first, second]), seen(0, 1))
    assert not np.isin(first, second).any() and not np.isin(first, seen(0, 2, seed=1)).any()
    with pytest.raises(InputError, match="cannot be shared by 3"):
        seen(0, 3)


@pytest.mark.parametrize("name", ["tower", "tracer"])
def test_workers_change_nothing_even_after_resuming(name, photos, tmp_path):
    for steps in (2, 4):
        busy = train_recipe(name, photos, tmp_path / "a", steps, workers=2, **TINY[name])
        alone = train_recipe(name, photos, tmp_path / "b", steps, **TINY[name])
    torch.testing.assert_close(busy.state_dict(), alone.state_dict(), atol=0, rtol=0)


def test_the_detectors_pictures_depend_on_the_seed(photos):
    tasks = (detector(Photos(photos), TrainingConfig(1, seed=seed), batch=1)[0] for seed in (0, 1))
    assert not torch.equal(*(task.stream[0, 0][1][0] for task in tasks))


def test_the_paper_recipe_continues_with_a_larger_budget(photos, tmp_path):
    for steps in (1, 800):  # whose warm-ups differ
        network = train_recipe(
            "paper", photos, tmp_path / "a", steps, 0.001 * steps**0.5, **TINY["paper"]
        )
    assert network.history[-1]["steps"] > 1


def test_plain_cuda_is_each_processs_own_gpu(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch, "empty", lambda size, device: SimpleNamespace(device=device))
    assert (pick_device("cuda"), pick_device("cuda:0")) == ("cuda:3", "cuda:0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert pick_device() == "mps"


def test_a_sweep_gives_each_process_every_family():
    cases = simulate(sample_pictures(4, 16))
    shares = shared_out([SimpleNamespace(case=case, label="a") for case in cases], 4)
    assert [len({case.family for case in share}) for share in shares] == [4] * 4


UNLIKE = """
import dataclasses, os, sys
from cldps_lib.evaluation import load_pictures, simulate, sweep
cases = simulate(load_pictures("", 2, 16), ["zoom"])
cases = [dataclasses.replace(c, y=c.y + 1e-7 * int(os.environ["RANK"])) for c in cases]
assert len(sweep({"input": "input"}, cases, sys.argv[1])) == 2
"""


def test_a_sweep_survives_processes_that_round_differently(tmp_path):
    (tmp_path / "unlike.py").write_text(UNLIKE)
    torchrun(tmp_path / "unlike.py", tmp_path / "out")
    assert len(read_table(tmp_path / "out/results.csv")) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has workers")
def test_the_examples_that_workers_made_hold_no_files_open():
    stream = Stream(lambda rng: torch.tensor(rng.random()), 0, 200, workers=1)
    before = len(list(Path("/proc/self/fd").iterdir()))
    assert len(stream.draw(0, np.random.default_rng(0))) == 200
    assert len(list(Path("/proc/self/fd").iterdir())) < before + 50
    stream.close()
