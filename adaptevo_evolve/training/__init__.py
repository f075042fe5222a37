"""The trainer protocol. Importing it imports no training library."""

from ..judges.objective import Score
from ..judges.reward import advantages
from .conformance import check_trainer
from .protocol import Stage, Trainer, step_report

__all__ = ["Score", "Stage", "Trainer", "advantages", "check_trainer", "step_report"]
