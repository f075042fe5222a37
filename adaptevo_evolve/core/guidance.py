"""What an agent is given for one case, besides the rules."""

from dataclasses import dataclass, field

from .knowledge import Knowledge


@dataclass(frozen=True, slots=True)
class Precedent:
    """A training case with its label, shown to the agent as an example."""

    id: str
    queue: str
    text: str
    label: str


@dataclass(frozen=True, slots=True)
class Guidance:
    knowledge: Knowledge = field(default_factory=Knowledge)
    precedents: tuple[Precedent, ...] = ()
    """The most similar comes last."""
    explain: bool = False
    """Ask for a rationale even from an agent that answers without one."""
    cite: bool = False
    """Ask the agent to name the entries that it used, if it can."""
