"""What release 0.2 stored still opens and resumes. Its own code, from git, writes the files."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from test_training import TINY

from cldps_lib import InputError, checkpoints, restore
from cldps_lib.contrastive import load_encoder
from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.evaluation import paired, psnr, read_table, simulate, summarise, sweep
from cldps_lib.images.pictures import to_pixels, to_tensor
from cldps_lib.recipes import train_recipe

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
RECIPES = {name: TINY[name] for name in TINY if name not in ("field", "restorer", "encoder")} | {
    "voice": {"batch": 1}
}
WRITE = """
import shutil, sys, torch
from cldps_lib.contrastive.loading import load_encoder
from cldps_lib.evaluation import simulate, sweep
from cldps_lib.recipes import train_recipe
from cldps_lib.samples import sample_pictures
for name, settings in {recipes}.items():
    data = sys.argv[1 + (name == "voice")]
    train_recipe(name, data, f"{{name}}.safetensors", 2, progress=False, **settings)
    for suffix in ("safetensors", "resume"):
        shutil.copy(f"{{name}}.{{suffix}}", f"longer-{{name}}.{{suffix}}")
    train_recipe(name, data, f"longer-{{name}}.safetensors", 3, progress=False, **settings)
train_recipe("kernels", sys.argv[1], "net.v1", 1, batch=2)
train_recipe("encoder", sys.argv[1], "encoder.safetensors", 2, batch=2, size=32)
y = sample_pictures(1, 128)["astronaut"]
torch.save(load_encoder("encoder.safetensors").read(y), "read.pt")
sweep({{"=a": "input", "b": "denoised"}}, simulate(sample_pictures(2, 32), ["zoom"]), "sweep")
"""


@pytest.fixture(scope="module")
def stored(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    archive = subprocess.check_output(["git", "archive", "31c770c", "cldps_lib"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    script = [sys.executable, "-c", WRITE.format(recipes=RECIPES), photos, ROOT / "data"]
    subprocess.run(script, cwd=folder, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    return folder


def test_a_dense_encoder_keeps_its_weights_and_history_and_guides(stored, photos):
    path, x = stored / "encoder.safetensors", sample_pictures(1, 128)["astronaut"]
    direct = restore(to_pixels(x), "direct", encoder=path).image
    torch.testing.assert_close(to_tensor(direct), torch.load(stored / "read.pt").clamp(0, 1))
    old, new = load_file(path), load_encoder(path)
    assert torch.equal(new.critic.trust, old["trust"])
    assert torch.equal(new.critic.filters, old["filters"])
    assert new.history[-1]["task"] == "contrast"
    assert psnr(to_tensor(restore(to_pixels(x), "cldps", encoder=path).image), x) > 27
    with pytest.raises(InputError, match="trained with other settings"):
        train_recipe("encoder", photos, path, 3, batch=2, size=32)


def test_everything_opens_and_resumes(stored, photos):
    for name, settings in RECIPES.items():
        data, path = ROOT / "data" if name == "voice" else photos, stored / f"{name}.safetensors"
        resumed = train_recipe(name, data, path, 3, device="cpu", **settings)
        theirs = checkpoints.load(stored / f"longer-{name}.safetensors", type(resumed))
        assert resumed.history[-1]["steps"] == 3
        for loss, curve in theirs.history[-1]["curves"].items():
            assert resumed.history[-1]["curves"][loss][:2] == pytest.approx(curve[:2]), name
        state = checkpoints.read(path.with_suffix(".resume"))[0]
        assert all(count == 3 for key, count in state.items() if key.endswith("/step")), name
        for ours, their in zip(resumed.parameters(), theirs.parameters(), strict=True):
            assert (ours - their).abs().mean() < 5e-4, name  # the third step sees other examples
    assert train_recipe("kernels", photos, stored / "net.v1", 2, batch=2).history[0]["steps"] == 2

    old = read_table(stored / "sweep/results.csv")
    assert summarise(old, ["psnr"])["n"].to_dict() == {("zoom", "=a"): 2, ("zoom", "b"): 2}
    assert paired(old, "=a")["n"].to_dict() == {"b": 2}
    sweep({"b": "denoised"}, simulate(sample_pictures(2, 32), ["zoom"]), stored / "sweep")
    both = read_table(stored / "sweep/results.csv").set_index("key")
    assert len(both) == 6
    assert both.loc[old["key"], "psnr"].tolist() == old["psnr"].tolist()
