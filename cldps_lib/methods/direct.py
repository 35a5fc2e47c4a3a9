"""A feed-forward restorer: the dense encoder's first stage alone, with no prior and no sampling.

It is the baseline that sampling must be judged against.
"""

from dataclasses import dataclass

from cldps_lib.contrastive import DenseEncoder, at_its_size, load_encoder, shipped_encoder
from cldps_lib.errors import InputError
from cldps_lib.images.files import PathLike
from cldps_lib.methods.base import Problem, Solution
from cldps_lib.nn.settings import Settings


@dataclass(frozen=True)
class Direct(Settings):
    encoder: PathLike | DenseEncoder | None = None  # in place of the shipped one

    def __call__(self, problem: Problem) -> Solution:
        source = self.encoder or shipped_encoder(problem.blur, problem.prior)
        encoder = load_encoder(source, problem.y.device)
        if not isinstance(encoder, DenseEncoder):
            raise InputError(f"direct needs a dense encoder, and {source} is a patch encoder.")
        return Solution(encoder.read(at_its_size(encoder, problem.y)))
