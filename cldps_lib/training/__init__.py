"""The training loop, and what each network learns."""

from cldps_lib.training.loop import Task, TrainingConfig, train
