import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.utils._python_dispatch import TorchDispatchMode

from cldps_lib import restore
from cldps_lib.images.pictures import to_pixels
from cldps_lib.nn import laplacian, recolour
from cldps_lib.operators import Rotation
from cldps_lib.training.soap import Soap


def test_the_laplacian_is_the_five_point_one():
    x = torch.rand(1, 1, 7, 9)
    assert laplacian(x)[0, 0].numpy() == pytest.approx(-ndimage.laplace(x[0, 0]), abs=1e-5)


def test_recolouring_commutes_with_a_blur_and_keeps_colours_apart():
    x, blur, ranks = torch.rand(1, 3, 16, 16), Rotation(10), []
    for seed in range(30):
        first, after = (recolour(z, np.random.default_rng(seed)) for z in (x, blur(x)))
        torch.testing.assert_close(blur(first), after)
        ranks.append(torch.linalg.matrix_rank(first[0].flatten(1)))
    assert ranks.count(3) >= 26


def test_soap_decays_a_weight_that_has_no_gradient_to_follow():
    weight = torch.ones(3, 3, requires_grad=True)
    weight.grad = torch.zeros(3, 3)
    Soap([weight], lr=0.1, weight_decay=0.5).step()
    torch.testing.assert_close(weight, torch.full((3, 3), 0.95))


class Waits(TorchDispatchMode):
    """Counts the numbers that Python reads out of tensors, each of which stalls a GPU."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += op.overloadpacket in (
            torch.ops.aten._local_scalar_dense,
            torch.ops.aten.nonzero,
        )
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("method", ["cldps", "pnp", "dps", "blurfit"])
def test_more_steps_wait_no_more_often(method, small_cases):
    case, counts = small_cases[0], []
    given = {} if method == "cldps" else {"operator": case.operator}
    for steps in (3, 3, 6):  # the first loads the weights
        with Waits() as waits:
            restore(to_pixels(case.y), method, steps=steps, **given)
        counts.append(waits.count)
    assert counts[1] == counts[2] < 50
