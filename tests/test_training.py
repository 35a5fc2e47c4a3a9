import math
import shutil
import signal
from functools import partial

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from cldps_lib import DivergenceError, InputError, checkpoints, restore, training
from cldps_lib.contrastive import load_encoder
from cldps_lib.datasets.corpus import Corpus
from cldps_lib.datasets.photos import Photos
from cldps_lib.diffusion import Prior
from cldps_lib.estimation.kernel_estimator import first_guess
from cldps_lib.estimation.restorer import FACTS
from cldps_lib.recipes import RECIPES, train_recipe
from cldps_lib.training import Task, TrainingConfig, train
from cldps_lib.training.denoising import Denoising
from cldps_lib.training.toy import toy_encoder
from cldps_lib.workbook import Workbook

TINY = {
    "prior": {"batch": 2, "size": 16},
    "tower": {"batch": 2, "size": 32},
    "encoder": {"batch": 2, "size": 32},
    "paper": {"batch": 8, "size": 64, "backbone": "small", "queue": 64},
    "kernels": {"batch": 2},
    "detector": {"batch": 2},
    "tracer": {"batch": 2},
    "field": {"batch": 2},
    "restorer": {"batch": 2, "size": 16},
}


def tiny_task(photos, **settings):
    torch.manual_seed(0)
    return Denoising(
        Prior((8, 8), (1, 1)), Photos(photos), **{"batch": 4, "size": 16, "seed": 0} | settings
    )


@pytest.mark.parametrize("recipe", TINY)
def test_an_interrupted_run_ends_as_an_unbroken_one(recipe, photos, tmp_path, monkeypatch):
    def run(name):
        return train_recipe(
            recipe, photos, tmp_path / name, steps=4, progress=False, **TINY[recipe]
        )

    whole, progress = run("whole.safetensors"), TrainingConfig.progress

    def interrupt(plan, step, seconds):
        if step == 3:
            raise KeyboardInterrupt
        return progress(plan, step, seconds)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(train.__kwdefaults__, "save_every", 0)
        patch.setattr(TrainingConfig, "progress", interrupt)
        run("broken.safetensors")
    assert checkpoints.read(tmp_path / "broken.resume")[1]["step"] == 2
    resumed = run("broken.safetensors")
    assert checkpoints.fingerprint(resumed) == checkpoints.fingerprint(whole)
    assert resumed.history[-1]["curves"] == whole.history[-1]["curves"]


def test_training_learns_and_the_checkpoint_says_how(photos, tmp_path):
    network = train(tiny_task(photos), TrainingConfig(100, lr=5e-3), tmp_path / "a.safetensors")
    loaded = checkpoints.load(tmp_path / "a.safetensors", Prior)
    (run,) = loaded.history
    assert sum(run["curves"]["denoising"][-30:]) < 0.85 * sum(run["curves"]["denoising"][:30])
    assert (run["steps"], run["lr"], run["task"]) == (100, 5e-3, "denoising")
    assert run["data"].startswith("4 pictures")
    assert checkpoints.fingerprint(loaded) == checkpoints.fingerprint(network)
    assert str(photos) not in str(run)


def test_a_time_budget_ends_training(photos, tmp_path):
    (run,) = train(
        tiny_task(photos), TrainingConfig(10**6, minutes=0.005), tmp_path / "a.safetensors"
    ).history
    assert 1 <= run["steps"] < 10**6


def test_other_runs_and_files_are_never_overwritten(photos, tmp_path):
    path = tmp_path / "a.safetensors"
    train(tiny_task(photos), TrainingConfig(2), path)
    before = path.read_bytes()
    with pytest.raises(InputError, match=r"other settings \(batch\)"):
        train(tiny_task(photos, batch=2), TrainingConfig(2), path)
    path.with_suffix(".resume").unlink()
    with pytest.raises(InputError, match="exists already"):
        train(tiny_task(photos), TrainingConfig(2), path)
    assert path.read_bytes() == before


def test_divergence_raises_and_saves_nothing(tmp_path):
    class Hopeless(Task):
        def __init__(self):
            super().__init__()
            self.network, self.settings = Prior((8,), (1,)), {}

        def forward(self, step, rng):
            return {"loss": self.network(torch.rand(1, 3, 4, 4), 0.1).mean() * math.nan}

    with pytest.raises(DivergenceError, match="Lower the rate"):
        train(Hopeless(), TrainingConfig(3), tmp_path / "a.safetensors")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_command_trains_the_papers_encoder_and_the_preset_uses_it(command, photos, tmp_path):
    path = tmp_path / "paper.safetensors"
    settings = ["--set", "batch=4", "--set", "queue=16", "--set", "size=96"]
    assert command("train", "paper", photos, "-o", path, "--steps", 1, *settings) == 0
    assert load_encoder(path).config["backbone"] == "resnet18"
    assert restore(
        photos / "cat.png", "cldps", preset="paper", encoder=path, steps=2
    ).image.shape == (
        96,
        96,
        3,
    )
    with pytest.raises(InputError, match='preset="paper"'):
        restore(photos / "cat.png", "cldps", encoder=path)
    assert "budget" in command("train", "prior", photos, "-o", tmp_path / "p.safetensors")


def test_bad_checkpoints_get_a_message(tmp_path):
    path = tmp_path / "a.safetensors"
    with pytest.raises(InputError, match="no checkpoint"):
        checkpoints.load(path, Prior)
    path.write_bytes((checkpoints.SHIPPED / "prior.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        checkpoints.load(path, Prior)
    save_file({"x": torch.zeros(1)}, path)
    with pytest.raises(InputError, match="not a cldps checkpoint"):
        checkpoints.load(path, Prior)
    checkpoints.write(path, {}, {"format": checkpoints.FORMAT + 1})
    with pytest.raises(InputError, match="Upgrade"):
        checkpoints.load(path, Prior)
    with pytest.raises(InputError, match="holds a prior"):
        load_encoder(checkpoints.SHIPPED / "prior.safetensors")


@pytest.mark.parametrize("recipe", TINY)
def test_every_recipe_survives_bfloat16(recipe, photos, tmp_path, monkeypatch):
    """A GPU trains in it. The CPU's autocast at least shows that the types fit together."""
    monkeypatch.setattr(
        training.loop, "mixed_precision", lambda device: torch.autocast(device.type)
    )
    network = train_recipe(recipe, photos, tmp_path / "a.safetensors", steps=2, **TINY[recipe])
    assert all(parameter.isfinite().all() for parameter in network.parameters())


def test_a_run_does_not_resume_from_another_start(photos, tmp_path):
    def run(name, **start):
        train_recipe("prior", photos, tmp_path / f"{name}.safetensors", 1, **start, **TINY["prior"])

    run("first")
    run("second", start=tmp_path / "first.safetensors")
    run("another", seed=1)
    with pytest.raises(InputError, match=r"other settings \(start_contents"):
        run("second", start=tmp_path / "another.safetensors")


def test_running_a_finished_run_again_leaves_the_same_file(photos, tmp_path):
    contents = set()
    for _ in range(5):
        train_recipe("paper", photos, tmp_path / "a", 1, **TINY["paper"])
        contents.add((tmp_path / "a").read_bytes())
    assert len(contents) == 1


def tiny(photos, path, steps=1, **settings):
    return train_recipe("prior", photos, path, steps, progress=False, **TINY["prior"] | settings)


def test_a_run_does_not_resume_after_its_start_or_a_picture_has_changed(photos, tmp_path):
    folder, start = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "start.safetensors"
    Image.new("RGB", (20, 20), "red").save(folder / "plain.bmp")
    checkpoints.save(Prior((8,), (1,)), start)
    tiny(folder, tmp_path / "a.safetensors", start=start)
    Image.new("RGB", (20, 20), "blue").save(folder / "plain.bmp")  # the same name and size
    checkpoints.save(Prior((8,), (1,)), start)
    with pytest.raises(InputError, match=r"other settings \(data_contents, start_contents\)"):
        tiny(folder, tmp_path / "a.safetensors", 2, start=start)


def test_a_resume_file_serves_its_own_checkpoint_alone(photos, tmp_path):
    first, second = tiny(photos, tmp_path / "net.v1", 2), tiny(photos, tmp_path / "net.v2", 1)
    assert (first.history[0]["steps"], second.history[0]["steps"]) == (2, 1)
    tiny(photos, tmp_path / "a.safetensors")
    for name in ("a.txt", "a.safetensors"):
        (tmp_path / name).write_text("precious")
        with pytest.raises(InputError, match="exists already"):
            tiny(photos, tmp_path / name, 2)
        assert (tmp_path / name).read_text() == "precious"
    with pytest.raises(InputError, match="belongs to another checkpoint"):
        tiny(photos, tmp_path / "a", 2)
    with pytest.raises(InputError, match="2 steps already"):
        tiny(photos, tmp_path / "net.v1", 1)


def test_junk_is_listed_and_a_blocked_output_refused_before_training(photos, tmp_path, capsys):
    folder = shutil.copytree(photos, tmp_path / "photos")
    (folder / "junk.png").write_text("junk")
    assert tiny(folder, tmp_path / "a.safetensors", 8).history[0]["data"].startswith("4 pictures")
    assert "junk.png cannot be read" in capsys.readouterr().err
    for blocked in (folder, folder / "junk.png" / "a.safetensors"):
        with pytest.raises(InputError, match=r"is a folder|cannot be written"):
            tiny(folder, blocked, 10**6)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_and_the_run_resumes_exactly(number, photos, tmp_path):
    task, received = tiny_task(photos), []
    steps = iter(range(9))
    task.after_step = lambda: next(steps) == 2 and signal.raise_signal(number)
    before = signal.signal(
        number, lambda *_: received.append(checkpoints.read(tmp_path / "a.resume"))
    )
    with pytest.raises(KeyboardInterrupt):
        train(task, TrainingConfig(6), tmp_path / "a.safetensors")
    signal.signal(number, before)
    assert [header["step"] for _, header in received] == [3]
    resumed, whole = (
        train(tiny_task(photos), TrainingConfig(6), tmp_path / f"{n}.safetensors") for n in "ab"
    )
    assert checkpoints.fingerprint(resumed) == checkpoints.fingerprint(whole)


@pytest.mark.parametrize(
    "setting", ["lr=NaN", "lr=0", "batch=0", "batch=1.5", "size=-1", "seed=-1"]
)
def test_a_bad_setting_is_named(setting, command, photos, tmp_path):
    message = command(
        "train", "prior", photos, "-o", tmp_path / "a", "--steps", 1, "--set", setting
    )
    assert f"{setting.partition('=')[0]} cannot be" in message
    assert not list(tmp_path.iterdir())


def test_a_number_is_read_as_people_write_it(command, photos, tmp_path):
    settings = ("--set", "lr=.002", "--set", "batch=1", "--set", "size=16")
    assert command("train", "prior", photos, "-o", tmp_path / "a", "--steps", 1, *settings) == 0
    assert checkpoints.load(tmp_path / "a", Prior).history[0]["lr"] == 0.002


def test_training_and_restoring_leave_the_callers_random_state_alone(photos, tmp_path):
    before = torch.get_rng_state()
    tiny(photos, tmp_path / "a.safetensors")
    toy_encoder()
    Workbook("00_test", "smoke")
    restore(photos / "cat.png", "selfdeblur", iterations=1)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_checkpoint_is_read_once_and_again_when_it_changes(tmp_path):
    path = tmp_path / "prior.safetensors"
    checkpoints.save(Prior([8], [1]), path)
    assert checkpoints.cached(path, Prior) is checkpoints.cached(path, Prior)
    checkpoints.save(Prior([16], [1]), path)
    assert checkpoints.cached(path, Prior).config["widths"] == [16]


def test_an_encoders_checkpoint_keeps_the_keys_of_format_1(tmp_path):
    checkpoints.save(load_encoder(checkpoints.SHIPPED / "encoder.safetensors"), tmp_path / "again")
    shipped = load_file(checkpoints.SHIPPED / "encoder.safetensors")
    assert load_file(tmp_path / "again").keys() == shipped.keys()


def test_every_fifteenth_picture_is_held_out(tmp_path):
    for i in range(1, 31):
        Image.new("RGB", (8, 8), (i, 0, 0)).save(tmp_path / f"{i:02}.png")
    read = set()
    Corpus(tmp_path, [".png"], "pictures", lambda path: read.add(int(path.stem)))
    assert set(range(1, 31)) - read == {15, 30}


def test_the_priors_size_is_a_setting(photos, tmp_path):
    small = {"widths": [8, 16], "depths": [1, 1]}
    assert (
        train_recipe("prior", photos, tmp_path / "a", 1, **TINY["prior"], **small).config == small
    )
    with pytest.raises(InputError, match="as many"):
        train_recipe("prior", photos, tmp_path / "b", 1, widths=[8, 16])


@pytest.mark.parametrize("name", ["prior", "tracer", "restorer"])
def test_a_widened_network_begins_where_its_start_ended(name, photos):
    start = checkpoints.SHIPPED / f"{name}.safetensors"
    wider = {"widths": (96, 136, 192, 200)} if name == "restorer" else {"wider": 1.5}
    setup = partial(RECIPES[name], Photos(photos), TrainingConfig(1), start)
    narrow, wide = setup()[0].network, setup(**wider)[0].network
    y = torch.rand(1, 16, 64, 64)
    inputs = {
        "prior": (y[:, :3], 0.1),
        "tracer": (y[:, :1], torch.tensor([0.01]), first_guess(y), 0),
        "restorer": (y / 10, torch.rand(1, FACTS) / 10),
    }[name]
    torch.testing.assert_close(wide(*inputs)[0], narrow(*inputs)[0], atol=2e-3, rtol=0)
    assert wide.history == narrow.history and wide.config != narrow.config


def test_a_restorer_cannot_be_narrower_than_its_start(photos, tmp_path):
    with pytest.raises(InputError, match="no less"):
        train_recipe("restorer", photos, tmp_path / "a", 1, widths=(8, 8, 8, 8))
