"""What would keep a GPU waiting, counted without one. PyTorch's `meta` device stands in for it."""

from collections import Counter

import pytest
import torch
from scipy.ndimage import label
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from cldps_lib.datasets.samples import sample_pictures
from cldps_lib.diffusion import Noise, langevin
from cldps_lib.estimation.l0_kernel import islands
from cldps_lib.evaluation import simulate
from cldps_lib.methods import Problem, configure, is_informed, solve
from cldps_lib.operators import Convolution, Inpainting, Rotation, Zoom, gaussian_kernel

READS = {"item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__int__", "__float__"}


class Reads(TorchFunctionMode):
    """Counts the times that Python asks for a tensor's values."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.counts.update({function.__name__} & READS)
        return function(*args, **kwargs or {})


class Uploads(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        out = op(*args, **kwargs or {})
        self.count += op is torch.ops.aten._to_copy.default and out.is_meta and args[0].is_cpu
        return out


@pytest.mark.parametrize(
    ("name", "settings"),
    [("pan", {}), ("gibbsddrm", {"start": "wide", "langevin_steps": 2})]
    + [(name, {"start": "wide"}) for name in ("fastem", "blinddps")]
    + [(name, {}) for name in ("cldps", "ddrm", "dps", "pnp")],
)
def test_no_step_reads_a_tensor(name, settings):
    (case,), counts = simulate(sample_pictures(1, 32), ["gaussian"]), []
    for steps in (2, 2, 4):  # the first run loads the networks
        length = {"alternations": (steps, steps)} if name == "pan" else {"steps": steps}
        method = configure(name, **settings, **length)
        operator = case.operator if is_informed(method) else None
        with Reads() as reads:
            solve(method, Problem(case.y, lambda x, sigma: 0.9 * x, [0], operator=operator))
        counts.append(reads.counts)
    assert counts[1] == counts[2] and 0 < counts[2].total() < 50


@pytest.mark.parametrize(
    "operator",
    [
        Convolution(gaussian_kernel(1, 5)),
        Inpainting(torch.eye(8)),
        Rotation(10, weights=torch.ones(2) / 2),
        Zoom(1.5, weights=torch.ones(2) / 2),
    ],
    ids=lambda operator: type(operator).__name__,
)
def test_an_operator_is_uploaded_once(operator):
    x = torch.empty(1, 3, 8, 8, device="meta")  # reading its values would raise
    with Uploads() as uploads:
        operator(operator(x))
    assert uploads.count == 1


def test_a_langevin_walks_noise_is_one_upload():
    k = torch.empty(1, 3, 3, device="meta")
    with Uploads() as uploads:
        langevin(Tensor.neg, k, k, 51, Noise([0]))
    assert uploads.count == 1


def test_drawing_ahead_changes_no_draw():
    xs, early, late = (torch.empty(2, 5, 5), torch.empty(2, 3)), Noise([0, 1]), Noise([0, 1])
    early.ahead(*xs)
    assert all(torch.equal(early.like(x), late.like(x)) for x in 2 * xs)


@pytest.mark.parametrize("side", [7, 61])
def test_islands_are_scipys(side):
    masks = torch.rand(20, side, side) < torch.linspace(0.2, 0.7, 20)[:, None, None]
    for ours, mask in zip(islands(masks), masks, strict=True):
        theirs = torch.from_numpy(label(mask, [[1] * 3] * 3)[0])
        pairs = ours * side**2 + theirs
        assert len(pairs.unique()) == len(ours.unique()) == len(theirs.unique())
