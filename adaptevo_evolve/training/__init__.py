"""The trainer protocol. Importing it imports no training library."""

from ..scoring.reward import advantages
from ..scoring.scorer import Score
from .conformance import check_trainer
from .protocol import Stage, Trainer, step_report

__all__ = ["Score", "Stage", "Trainer", "advantages", "check_trainer", "step_report"]
