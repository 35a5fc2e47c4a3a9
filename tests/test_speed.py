"""The timing code runs. What it measures is never asserted."""

from cldps_lib.evaluation import speed, timing
from cldps_lib.operators.sweeps import Zoom
from cldps_lib.samples import sample_pictures


def test_the_command_writes_a_table_and_resumes(command, tmp_path, monkeypatch):
    jobs = timing._jobs
    chosen = ("library, denoised", "command, --help")
    monkeypatch.setattr(timing, "_jobs", lambda *a: [job for job in jobs(*a) if job[0] in chosen])
    arguments = ("speed", "-o", tmp_path, "--size", "256px", "--no-ratios")
    assert command(*arguments) == 0
    table = (tmp_path / "speed.md").read_text()
    assert all(f"| {name} |" in table for name in chosen)
    assert command(*arguments) == 0
    assert (tmp_path / "speed.md").read_text() == table


def test_the_sweeps_race_runs():
    assert min(speed.sweep_seconds(Zoom(2), sample_pictures(1, 32)["astronaut"])) > 0
