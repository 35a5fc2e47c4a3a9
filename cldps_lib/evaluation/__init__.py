"""Measuring methods: test cases, metrics, resumable sweeps and their tables."""

import sys

from cldps_lib.evaluation import runs
from cldps_lib.evaluation.cases import Case, levin, load_pairs, load_pictures, simulate
from cldps_lib.evaluation.latex import to_latex
from cldps_lib.evaluation.metrics import aligned_psnr, psnr, registered_psnr
from cldps_lib.evaluation.reports import compare_runs, load_run, save_run
from cldps_lib.evaluation.runs import Informed, distances, sweep
from cldps_lib.evaluation.tables import paired, read_table, summarise, write_table

sys.modules[f"{__name__}.sweep"] = (
    runs  # `from cldps_lib.evaluation.sweep import distances` is public
)
