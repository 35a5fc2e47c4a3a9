"""Measuring methods: test cases, metrics, resumable sweeps and their tables."""

from cldps_lib.evaluation.cases import Case, levin, load_pictures, simulate
from cldps_lib.evaluation.sweep import sweep
from cldps_lib.evaluation.tables import read_table, summarise, write_table

__all__ = [
    "Case",
    "levin",
    "load_pictures",
    "read_table",
    "simulate",
    "summarise",
    "sweep",
    "write_table",
]
