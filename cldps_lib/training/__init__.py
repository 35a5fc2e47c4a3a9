"""The training loop, and what each network learns."""

from cldps_lib.training.loop import Plan, Task, train

__all__ = ["Plan", "Task", "train"]
