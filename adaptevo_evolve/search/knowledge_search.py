"""Knowledge evolution: find recurring mistakes, propose edits, and keep what the gate accepts."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from ..core.cases import Case
from ..core.changes import changed_entries, knowledge_changes
from ..core.errors import BudgetSpent
from ..core.knowledge import Entry, Knowledge
from ..data.splits import interleaved, split
from .discovery import Discovery, Group, Survey
from .edits import Edit, apply, exceeds, is_behind
from .gate import Evidence, Gate, Verdict, cases_to_prove
from .probe import Probe
from .proposer import Proposer
from .screen import Fault, Screen
from .trial import Runner, Trial
from .workbench import Workbench

VALIDATION_SHARE = 0.6
FEWEST_DISCOVERY_CASES = 70
"""Among fewer, too few mistakes recur. The default share gives way to this as long as validation has enough."""
FEW_CASES = 60
MOST_VALIDATION_CASES = 1000
PATIENCE = 3
FLATTERY = 0.85
"""The share of a gain on discovery cases that is expected to hold on validation cases."""


def discovery_and_validation(train: Sequence[Case], share: float | None, seed: int) -> tuple[list[Case], list[Case]]:
    """Cases marked "test" here are a validation set that the caller chose."""
    if share is None:
        wanted = max(len(train) - FEWEST_DISCOVERY_CASES, FEW_CASES + 4)  # a stratified draw may fall a little short
        share = min(VALIDATION_SHARE, wanted / max(len(train), 1))
    discovery, validation = split(train, min(share, MOST_VALIDATION_CASES / max(len(train), 1)), ("validation", seed))
    return interleaved(discovery, seed), interleaved(validation, seed)


class KnowledgeSearch:
    """`proven` is the result so far. `draft` is `proven` plus the edits that helped on discovery cases since.

    The gate compares the whole draft with `proven`. One large gain is far cheaper to prove than several small ones,
    most of which a panel of a few hundred cases could not prove at all.
    """

    REMEMBERS = True
    PROPOSER = Proposer

    def __init__(
        self,
        bench: Workbench,
        train: Sequence[Case],
        start: Knowledge,
        tools: dict[str, str],
        on_accept: Callable[[Knowledge], None],
    ) -> None:
        self._bench, self._on_accept, settings = bench, on_accept, bench.settings
        self.proven = self.draft = self._surviving = start
        self._pending: list[Edit] = []
        self.discovery_cases, self.validation = discovery_and_validation(
            train, settings.validation_share, settings.seed
        )
        remembers = self.REMEMBERS and not bench.rollouts.subject.lean  # any entry sways all of a small agent's answers
        self.discovery = Discovery(bench, self._in_order(self.discovery_cases), remembers)
        self.proposer = self.PROPOSER(bench, self.discovery, tools)
        self._probe = Probe(bench, self.discovery, self._may_try)
        self._gate = Gate(settings.alpha, bench.batch, bench.repeats, bench.objective.kind)
        self._used_ids = {entry.id for entry in start.entries}
        self._round, self._hoped = 0, 0.0
        self._cut_short: BudgetSpent | None = None

    def run(self) -> str:
        """Return why the search ended. If the budget ends it, the draft is still put to the gate first."""
        try:
            reason = self._rounds()
        except BudgetSpent:
            self._validate(last=True)
            raise
        self._validate(last=True)
        return reason

    def _rounds(self) -> str:
        settings, idle = self._bench.settings, 0
        for self._round in range(1, settings.rounds + 1):
            for_gate = min(len(self.validation), self._cases_for_gate()) * settings.gate
            with self._bench.models.ledger.saving(round(for_gate * self._calls_a_pair())):
                survey = self.discovery.survey(self.draft, self._round)
                if not (groups := self.proposer.choose(survey, self.draft)):
                    return "no mistake recurs on trusted references"
                self._say("studying " + ", ".join(f"{group.describe()} ({len(group.attempts)})" for group in groups))
                best = self._best(self.proposer.propose(groups, survey, self.draft, self._round), groups, survey)
            if best:
                self._say(f"{len(best.edits)} of the proposed edits join the draft")
                self.draft, self._pending = best.knowledge, self._pending + best.edits
            if self._cut_short:
                raise self._cut_short
            if self._round % settings.validate_every == 0 and self._round < settings.rounds:
                self._validate(last=False)
            if (idle := 0 if best else idle + 1) == PATIENCE:
                return f"{PATIENCE} rounds in a row brought no gain"
        return f"all {settings.rounds} rounds were run" if settings.rounds > 1 else "its one round was run"

    def _in_order(self, cases: Sequence[Case]) -> list[Case]:
        """A call on a reference that all reviewers share tells the most. Every label still comes in its turn."""
        return interleaved(cases, self._bench.settings.seed, self._bench.confidence.doubt)

    def _cases_for_gate(self) -> float:
        """A budget keeps back what the draft's proof should take: the smaller its gain, the more."""
        return cases_to_prove(self._hoped * FLATTERY, self._gate.alpha_left)

    def _calls_a_pair(self) -> float:
        """Both sides of one case, and the judges. The draft may make more tool calls than the rollouts so far."""
        each, settings = self._bench.rollouts.calls_each, self._bench.settings
        return 2 * each + (each - 1) + 0.4 * settings.support_judge + 2 * (settings.objective == "reward")

    def _best(self, bundles: list[list[Edit]], groups: list[Group], survey: Survey) -> Runner | None:
        runners = list({runner.knowledge: runner for runner in map(self._runner, bundles)}.values())
        if not runners:
            self._say("no proposal passed vetting")
            return None
        trial = Trial(self._bench, self.draft, groups, survey, self._may_try)
        if not (best := self._pick(runners, trial, groups, survey)):
            self._say("no candidate helped on the discovery cases")
        return best

    def _may_try(self, case: Case) -> bool:
        """With few cases, those that the proposer never saw are kept for the gate."""
        return len(self.validation) >= FEW_CASES or case.id in self.proposer.shown

    def _pick(self, runners: list[Runner], trial: Trial, groups: list[Group], survey: Survey) -> Runner | None:
        """A small agent answers any lone entry's label, so its entries are only judged together, by the race."""
        bench, lean = self._bench, self._bench.rollouts.subject.lean
        best = self._race(trial, runners) if lean or len(runners) > 1 else runners[0]
        self._drop_all_but(best, runners)
        if lean:
            self._hoped += 0 if best.flaw else best.gain
            return self._if_helpful(best)
        misfiring = self._probe.misfiring({edit: self._runner([edit]).knowledge for edit in best.edits}, self.draft)
        faults = {
            edit: Fault("it misfires on cases that its trigger names", broken) for edit, broken in misfiring.items()
        }
        if not (probed := self._without_faults(best, faults)):
            return None
        screen = Screen(bench, self.discovery, self.draft, lambda edits: self._runner(edits).knowledge, self._may_try)
        kept = self._without_faults(probed, screen.faults(probed.edits, groups, survey))
        self._cut_short = screen.cut_short
        if kept and bench.objective.name == "reward":  # the screen looks at answers alone
            kept = self._if_helpful(trial.race([kept]))
        self._hoped += screen.gain() if kept else 0
        return kept

    def _race(self, trial: Trial, runners: list[Runner]) -> Runner:
        """If the budget ends the race after a heat, its leader goes on."""
        try:
            return trial.race(runners)
        except BudgetSpent as spent:
            if not (self._bench.rollouts.subject.lean and runners[0].evidence.pairs):
                raise
            self._cut_short = spent
            return max(runners, key=lambda runner: (len(runner.evidence.pairs), runner.rank))

    def _drop_all_but(self, best: Runner, runners: list[Runner]) -> None:
        for runner in runners:
            if runner is not best:
                self._record(runner, "dropped", runner.flaw or "another candidate did better on discovery cases")

    def _if_helpful(self, runner: Runner) -> Runner | None:
        if not runner.flaw:
            return runner
        self._record(runner, "dropped", runner.flaw)
        self.proposer.remember(runner.edits, "it did not fix the mistakes, or broke as many cases")
        return None

    def _without_faults(self, runner: Runner, faults: dict[Edit, Fault]) -> Runner | None:
        for edit, fault in faults.items():
            self._record(self._runner([edit]), "dropped", fault.reason)
            self.proposer.remember([edit], fault.reason, fault.broken)
        kept = [edit for edit in runner.edits if edit not in faults]
        return self._runner(kept) if kept else None

    def _runner(self, edits: list[Edit]) -> Runner:
        """As many of the edits as fit in the size limit together."""
        kept: list[Edit] = []
        limit = self._bench.settings.max_knowledge_chars
        for edit in edits:
            grown = apply(self.draft, [*kept, edit], self._used_ids)
            if not any(exceeds(self.draft, grown, queue, limit) for queue in self._bench.rollouts.subject.queues):
                kept.append(edit)
        return Runner(kept, apply(self.draft, kept, self._used_ids))

    def _validate(self, last: bool) -> None:
        if not self._pending:
            return
        candidate, self._pending = Runner(self._pending, self.draft), []
        if self._bench.settings.gate:
            affordable = self._bench.models.ledger.room("agent") / self._calls_a_pair()
            observe = partial(self._bench.pairs, self.proven, self.draft)
            verdict = self._gate.test(self._panel(candidate), observe, last, affordable)
        else:
            verdict = Verdict("accepted", "the gate is off, so this is unproven", Evidence(), 1.0)
        if verdict.status == "accepted":
            self._accept(candidate, verdict)
        else:
            self._report(candidate, verdict)
        if verdict.status == "rejected":
            self.proposer.remember(candidate.edits, verdict.reason)
            self.draft = self._surviving
        self._surviving, self._hoped = self.draft, 0.0

    def _panel(self, candidate: Runner) -> list[Case]:
        """With few cases, discovery cases that the proposer never saw serve as well. Unchanged queues are left out."""
        panel = self._in_order(self.validation)
        if len(panel) < FEW_CASES:
            shown = {case.cluster for case in self.proposer.shown.values()}
            panel = panel + [case for case in self.discovery_cases if case.cluster not in shown]
        return [c for c in panel if candidate.knowledge.for_queue(c.queue) != self.proven.for_queue(c.queue)]

    def _accept(self, candidate: Runner, verdict: Verdict) -> None:
        new = changed_entries(self.proven, candidate.knowledge)
        cases = {entry.id: _credit(entry, new, verdict.evidence) for entry in new}
        version = self.proven.version + 1
        entries = tuple(
            replace(entry, record=_record_line(version, cases[entry.id])) if entry.id in cases else entry
            for entry in candidate.knowledge.entries
        )
        self._report(candidate, verdict, version=version, cases=cases)
        self.proven = self.draft = Knowledge(entries, version)
        self._used_ids |= {entry.id for entry in entries}
        self._on_accept(self.proven)

    def _report(self, candidate: Runner, verdict: Verdict, **more: Any) -> None:
        gain, error = verdict.evidence.gain()
        self._say(f"{verdict.status}: {verdict.reason}")
        figures = {"gain": gain, "error": error, "alpha": verdict.alpha, "more_cases": verdict.more_cases}
        pairs = [pair for pairs in verdict.evidence.pairs.values() for pair in pairs]
        if pairs:
            figures["before"] = sum(pair.right_before for pair in pairs) / len(pairs)
            figures["after"] = sum(pair.right_after for pair in pairs) / len(pairs)
        self._record(candidate, verdict.status, verdict.reason, **figures, **more)

    def _record(self, runner: Runner, verdict: str, reason: str, **more: Any) -> None:
        edits = [edit.describe() for edit in runner.edits]
        changes = [asdict(change) for change in knowledge_changes(self.proven, runner.knowledge)]
        self._bench.record(
            {
                "kind": "knowledge",
                "round": self._round,
                "verdict": verdict,
                "reason": reason,
                "edits": edits,
                "changes": changes,
                **more,
            }
        )

    def _say(self, message: str) -> None:
        self._bench.progress.say(f"Round {self._round}: {message}")


def _credit(entry: Entry, tested: list[Entry], evidence: Evidence) -> dict[str, list[str]]:
    """A case that no entry's label explains is put down to all that were tested with it."""
    credit: dict[str, list[str]] = {"fixed": [], "broke": []}
    for name, direction in (("fixed", 1), ("broke", -1)):
        for pair in evidence.moved(direction):
            behind = [other for other in tested if is_behind(other, pair.case, pair.label_after, direction > 0)]
            if entry in (behind or [other for other in tested if other.queue in ("", pair.case.queue)]):
                credit[name].append(pair.case.id)
    return credit


def _record_line(version: int, credit: dict[str, list[str]]) -> str:
    fixed, broke = len(credit["fixed"]), len(credit["broke"])
    return f"Accepted in version {version}. On validation cases it fixed {fixed} and broke {broke}."
