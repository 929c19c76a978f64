"""Another name for the table of tasks, which is in `probing.tasks`."""

from probing.tasks import TASKS
from probing.tasks.phrases import control, detect, label

__all__ = ["TASKS", "control", "detect", "label"]
