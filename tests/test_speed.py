"""The timing code times the right things. How long they take is never asserted."""

import re

import pytest
import torch

from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.evaluation import peers, speed
from cldps_lib.nn import downscale
from cldps_lib.operators import Rotation, Zoom

pytestmark = pytest.mark.slow


def test_the_command_writes_a_table_and_resumes(command, tmp_path, monkeypatch):
    jobs = speed._jobs
    chosen = ("library, denoised", "command, --help", "training step, kernels")
    monkeypatch.setattr(speed, "_jobs", lambda *a: [job for job in jobs(*a) if job[0] in chosen])
    arguments = ("speed", "-o", tmp_path, "--size", "256px", "--no-ratios")
    assert command(*arguments) == 0
    table = (tmp_path / "speed.md").read_text()
    assert all(f"| {name} |" in table for name in chosen)
    assert command(*arguments) == 0
    assert (tmp_path / "speed.md").read_text() == table


def test_another_checkout_is_timed_on_its_own_library(command, tmp_path, monkeypatch, capsys):
    jobs, other = speed._jobs, tmp_path / "other"
    monkeypatch.setattr(speed, "_jobs", lambda *a: [j for j in jobs(*a) if j.checkout][1:2])
    arguments = ("speed", "-o", tmp_path, "--size", "256px", "--no-ratios", "--against", other)
    assert command(*arguments) != 0
    (other / "cldps_lib").mkdir(parents=True)
    (other / "cldps_lib/__init__.py").touch()
    (other / "cldps_lib/__main__.py").write_text("open('ran', 'w').close()")
    assert command(*arguments) == 0
    assert (other / "ran").exists()
    assert "command, blurfit, in the other checkout" in capsys.readouterr().out


@pytest.mark.parametrize("blur", [Rotation(20), Zoom(2)])
def test_both_sides_of_an_operators_race_compute_the_same(blur, monkeypatch):
    monkeypatch.setattr(speed, "seconds", lambda job, repeats: job())
    _, ours, theirs = speed._operator_race(blur, sample_pictures(1, 64)["astronaut"])
    # The adjoint of 21 bilinear views leaves a moiré in the finest octave.
    assert downscale(ours - theirs, 2).norm() < 0.03 * downscale(theirs, 2).norm()


def test_both_sides_of_the_langevin_race_take_the_same_walk(monkeypatch):
    monkeypatch.setattr(speed, "seconds", lambda job, repeats: job())
    _, ours, theirs = speed._langevin_race(torch.rand(1, 3, 16, 16).double(), 7, 5)
    torch.testing.assert_close(ours, theirs)


def test_the_solvers_race_ends_at_equal_quality_or_better():
    for what, _, _ in peers.solver_races([sample_pictures(1, 64)["astronaut"]], steps=[4]):
        ours, theirs = map(float, re.findall(r"\d+\.\d+", what)[:2])
        assert ours >= theirs > 12
