"""Estimate a run's calls, tokens and dollars before any is spent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ..agents.toolbox import MAX_RESULT_CHARS, Toolbox
from ..agents.tools import load_tools
from ..core.cases import Case
from ..core.errors import InputError
from ..core.text import Json
from ..models.factory import ROLES, default_reply_limit, is_lean
from ..models.prices import MOST_IMAGE_TOKENS, find_price
from ..search import discovery, probe, proposer, rubric_search, screen, trial
from ..search.gate import smallest_provable_gain
from ..search.knowledge_search import FEW_CASES, discovery_and_validation
from ..search.planted import DECOYS, DEFECTS
from .plan import Plan
from .wiring import make_agent

CHARS_A_TOKEN = 4
BYTES_A_TOKEN_AT_WORST = 2
USUAL_IMAGE_TOKENS = 1000
FEWEST_TRAINING_CASES = 8


@dataclass(frozen=True)
class Range:
    expected: float
    most: float

    def __add__(self, other: "Range") -> "Range":
        return Range(self.expected + other.expected, self.most + other.most)

    def __mul__(self, other: "Range | float") -> "Range":
        other = other if isinstance(other, Range) else Range(other, other)
        return Range(self.expected * other.expected, self.most * other.most)

    def to_json(self, digits: int | None = None) -> Json:
        return {"expected": round(self.expected, digits), "at_most": round(self.most, digits)}


def _both(value: float) -> Range:
    return Range(value, value)


class Estimate:
    """The upper bound on calls takes every limit in the search at its worst.

    The expected values are rules of thumb from simulated runs. How long a search goes on depends on how much the
    agent gets wrong, which nothing knows beforehand.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, settings, task = plan, plan.settings, plan.task
        train, test = plan.split
        self._discovery, self._validation = map(
            len, discovery_and_validation(train, settings.validation_share, settings.seed)
        )
        self._train = len(train)
        self._tested = len(test) + sum(len(later.cases) for later in task.later.values())
        self._lean = {role: is_lean(getattr(plan.models, role)) for role in ROLES}
        local = str(plan.models.agent.name).startswith("local/")
        self._repeats = settings.rollouts if plan.models.agent.parameters.get("temperature", not local) else 1
        toolbox = Toolbox(load_tools(task.config, task.folder))
        self._agent = make_agent(task.queues, plan.knowledge, toolbox, self._lean["agent"], settings)
        has_tools = task.config.mcp or any(self._agent.tools(queue) for queue in task.queues.values())
        self._turns = Range(min(1.35, settings.max_turns), settings.max_turns) if has_tools else _both(1)
        self._tokens, self._price = self._tokens_a_call(), find_price(plan.models.agent)

    def calls(self) -> dict[str, Range]:
        settings = self._plan.settings
        rollouts, reflect, judge = Range(2 * self._tested, 2 * self._tested), _both(0), _both(0)
        stages = self._plan.training.stages if self._plan.training else 1
        if settings.evolve_knowledge:
            searched, reflect, judge = self._knowledge_calls()
            judge += searched * (settings.objective == "reward")
            rollouts += searched * stages
        if settings.evolve_rubric:
            size = rubric_search.panel_size(settings.rubric_panel, self._lean["judge"])
            kinds, candidates = len(DEFECTS) + len(DECOYS) + 2, rubric_search.CANDIDATES
            rollouts += Range(size * 2, size * 14 + 16) * stages
            reflect += Range(1, candidates)
            judge += Range(
                size * (7 if self._lean["judge"] else 22), size * (kinds * (1 + candidates) + 4 * candidates + 2) + 16
            )
        judge, reflect = judge * stages, reflect * stages
        if training := self._plan.training:  # the policy's own sampling is local and is not a billed call
            judge += _both(
                training.stages * training.steps * training.cases_per_step * training.group_size + self._train
            )
        return {"agent": rollouts * self._turns, "reflect": reflect, "judge": judge}

    def _knowledge_calls(self) -> tuple[Range, Range, Range]:
        """Rollouts, proposer calls and judge calls."""
        settings, repeats = self._plan.settings, self._repeats
        rounds = Range(min(3, settings.rounds), settings.rounds)
        variants = settings.proposals or (4 if self._lean["reflect"] else 1)
        raced = min(self._discovery, trial.MOST_MISTAKES + trial.MOST_RIGHT) * min(repeats, 2) * (variants + 1)
        edits = 3 * proposer.GROUPS_A_ROUND
        probed = edits * probe.WAVES * probe.WAVE
        screened = 0 if self._lean["agent"] else 2 * probed + screen.most_rollouts(edits)
        met = min(self._discovery, settings.rounds * (discovery.MOST_CASES_A_ROUND + sum(screen.HEATS) + probed))
        panel = self._validation if self._validation >= FEW_CASES else self._train
        passes = repeats if self._validation < 100 or len(self._plan.task.queues) > 1 else min(repeats, 2)
        tests = math.ceil(settings.rounds / settings.validate_every) * settings.gate
        # More cases let the search pursue smaller gains, up to a point.
        rollouts = Range(
            min(3 * self._train, 450 + 0.3 * self._train, 1200) * rounds.expected / 3,
            (met * repeats + raced + screened) * rounds.most + 2 * panel * passes * tests,
        )
        groups = Range(4, proposer.GROUPS_A_ROUND) * variants
        reflect = groups * (_both(1) if self._lean["reflect"] else Range(2, 4)) * rounds
        judge = Range(min(self._train * 0.3, 70), self._train) * settings.support_judge
        if (settings.evolve_rubric or settings.objective == "reward") and not self._lean["judge"]:
            judge += (groups * Range(2, 3) + _both(discovery.JUDGED_A_ROUND)) * rounds
        return rollouts, reflect, judge

    def _tokens_a_call(self) -> dict[str, tuple[Range, Range]]:
        """Input and output tokens. At worst every reply runs to its limit, and every text is the longest."""
        plan, settings = self._plan, self._plan.settings
        prompt = _text_tokens([self._agent.prompt(name) for name in plan.task.queues])
        case, limits = _case_tokens(plan.task.cases), {role: self._reply_limit(role) for role in ROLES}
        knowledge = Range(100, settings.max_knowledge_chars / BYTES_A_TOKEN_AT_WORST)
        fetched = Range(30, MAX_RESULT_CHARS / BYTES_A_TOKEN_AT_WORST) * (self._turns.most > 1)
        rubric = _text_tokens([plan.rubric.to_markdown()]) + Range(200, 2000)
        shown = Range(2, proposer.MISTAKES_SHOWN + proposer.CONTRASTS_SHOWN)
        return {
            "agent": (prompt + knowledge + case + fetched, Range(5 if self._lean["agent"] else 40, limits["agent"])),
            "reflect": (prompt + knowledge + (case + Range(100, 3000)) * shown, Range(150, limits["reflect"])),
            "judge": (prompt + rubric * Range(0.6, 1) + case + fetched + Range(0, 2000), Range(80, limits["judge"])),
        }

    def _reply_limit(self, role: str) -> int:
        config = getattr(self._plan.models, role)
        given = config.parameters.get("max_tokens") or config.parameters.get("max_completion_tokens")
        return int(given or default_reply_limit(config.name))

    def reserve(self, calls_a_rollout: float | None = None, cost_a_call: float | None = None) -> tuple[int, float]:
        """What the final evaluation will need, with a margin for longer prompts and more tool use after evolution."""
        turns = min((calls_a_rollout or self._turns.expected) * 1.25 + 0.25, self._turns.most)
        calls = math.ceil(2 * self._tested * turns)
        if (price := self._price) is None:
            return calls, 0.0
        read, written = self._tokens["agent"]
        each = cost_a_call or price.of(read.expected, written.expected)
        last_call = price.at_most(
            read.expected * 2 * CHARS_A_TOKEN,
            written.most,
        )
        return calls, calls * each * 1.3 + last_call

    def notes(self) -> list[str]:
        """What can and cannot be concluded. Raises if nothing could be."""
        settings = self._plan.settings
        if self._train < FEWEST_TRAINING_CASES or not self._tested or not self._validation:
            raise InputError(
                f"{self._train} distinct training cases and {self._tested} test cases are too few. Evolution needs at "
                f"least {FEWEST_TRAINING_CASES} and 1, and works best with a few hundred."
            )
        calls, cost = self.reserve()
        # A survey, a trial and two looks of the gate.
        least = calls + math.ceil(min(5 * max(16, settings.concurrency), 3 * self._train) * self._turns.expected)
        least_cost = cost * least / calls
        for cap, needed, text in (
            (settings.max_calls, least, f"{least:,} calls"),
            (settings.max_cost, least_cost, f"${least_cost:.4f}"),
        ):
            if cap is not None and cap < needed:
                raise InputError(
                    "the budget is too small to prove anything: the final evaluation and one short round need "
                    f"about {text}. Raise it, or use fewer test cases."
                )
        if self._validation >= 200:
            return []
        gain = smallest_provable_gain(self._validation, settings.alpha)
        return [
            f"With {self._validation} validation cases, a gain under about {gain * 100:.0f} points cannot be proved."
        ]

    def to_json(self) -> Json:
        roles, total_calls, total_cost = {}, _both(0), _both(0)
        known = True
        for (role, calls), (read, written) in zip(self.calls().items(), self._tokens.values(), strict=True):
            config = getattr(self._plan.models, role)
            read, written, price = read * calls, written * calls, find_price(config)
            cost = price and Range(price.of(read.expected, written.expected), price.at_most(read.most, written.most))
            tokens = {"input_tokens": read.to_json(), "output_tokens": written.to_json()}
            roles[role] = {"model": config.name, "calls": calls.to_json(), **tokens, "cost": cost and cost.to_json(6)}
            total_calls, total_cost = total_calls + calls, total_cost + (cost or _both(0))
            known &= cost is not None or not calls.most
        settings = self._plan.settings
        calls, cost = _capped(total_calls, settings.max_calls), _capped(total_cost, settings.max_cost)
        return {
            "roles": roles,
            "calls": calls.to_json(),
            "cost": cost.to_json(6) if known else None,
            "notes": self.notes(),
        }


def _capped(value: Range, cap: float | None) -> Range:
    return value if cap is None else Range(min(value.expected, cap), min(value.most, cap))


def _text_tokens(texts: Sequence[str]) -> Range:
    sizes = [len(text.encode()) for text in texts]
    return Range(fmean(sizes) / CHARS_A_TOKEN, max(sizes) / BYTES_A_TOKEN_AT_WORST)


def _case_tokens(cases: Sequence[Case]) -> Range:
    images = [len(case.input.images) for case in cases]
    pictures = Range(fmean(images) * USUAL_IMAGE_TOKENS, max(images) * MOST_IMAGE_TOKENS)
    return _text_tokens([case.input.as_text() for case in cases]) + pictures
