"""The loop of a run: train if asked, evolve knowledge and rubric, then test once."""

from dataclasses import asdict

from ..core.changes import knowledge_changes
from ..core.errors import BudgetSpent
from ..core.knowledge import Knowledge
from ..core.rubric import Rubric
from ..core.text import Json
from ..core.trajectory import Trajectory
from ..data.files import write_text
from ..search.editions import EDITIONS
from ..search.knowledge_search import KnowledgeSearch
from ..search.rubric_search import RubricSearch
from ..store.folder import RunFolder
from ..store.run import StoredRun
from .estimate import Estimate
from .held_out import Side, final_evaluation, spending
from .plan import Plan
from .wiring import Studio


class Stages:
    """Given the same replies this takes the same steps, so resuming is running it again over the journal."""

    def __init__(self, plan: Plan, studio: Studio, folder: RunFolder) -> None:
        self.plan, self.studio, self.folder = plan, studio, folder
        self.knowledge, self.rubric = plan.knowledge, plan.rubric
        self.stage = 1
        self.training: list[Json] = []
        self.notes: list[str] = []
        self._base = studio
        self._estimate = Estimate(plan)
        self.outcome: Json = {"knowledge": "knowledge evolution is off", "rubric": "rubric evolution is off"}
        self._rubric_report: Json = {}
        self._rolled_out = [0, 0]
        self._earlier_candidates = StoredRun(folder.path).candidates

    def run(self) -> Json:
        """Return the summary. A search that runs out of budget still ends with the final evaluation."""
        ledger = self.studio.models.ledger
        for note in self._estimate.notes():
            self.note(note)
        ledger.sunk = self.plan.sunk
        ledger.hold_back(*self._estimate.reserve())
        try:
            self.work()
            status, reason = "done", self.outcome["knowledge"]
        except BudgetSpent as spent:
            status, reason = "stopped", f"{spent}, apart from what the final evaluation needs"
        ledger.release()
        self._keep_what_was_proved()
        self._save_references()
        before, after = Side(self._base, self.plan.knowledge), Side(self.studio, self.knowledge)
        results = final_evaluation(self.plan.task, self.plan.split[1], before, after, self._keep_test)
        return {**self.summary(status, reason), **results}

    def work(self) -> None:
        self.evolve()

    def evolve(self, rubric: bool = True) -> None:
        settings, train = self.studio.settings, self.plan.split[0]
        bench = self.studio.workbench(self.studio.rollouts(self._keep), train, self.rubric, self._record)
        search = EDITIONS[self.plan.search](bench, train, self.knowledge, self.studio.tool_texts, self._accept)
        if rubric and settings.evolve_rubric:
            self.outcome["rubric"] = "the run stopped before rubric evolution ended"
        if settings.evolve_knowledge:
            try:
                self.outcome["knowledge"] = search.run()
            finally:
                self._save_draft(search)
        if rubric and settings.evolve_rubric:
            rubrics = RubricSearch(bench, self.knowledge, self._accept)
            self._rubric_report = rubrics.report
            self.outcome["rubric"] = rubrics.run(
                search.discovery_cases, search.validation, search.proposer.missing_checks
            )

    def summary(self, status: str, reason: str) -> Json:
        start, detour = self.plan, self.studio.models.ledger.detour()
        changed = bool(knowledge_changes(start.knowledge, self.knowledge))
        return {
            "status": status,
            "stop_reason": reason,
            **spending(self.studio.models.ledger),
            "detour": {"calls": detour.calls, "cost": detour.cost},
            "test": None,
            "later": {},
            "objective": start.settings.objective,
            "model": start.models.agent.name,
            "policy": self.studio.models.agent.model if self.training else start.models.agent.name,
            "knowledge": {
                "version": self.knowledge.version,
                "entries": len(self.knowledge.entries),
                "changed": changed,
            },
            "rubric": {
                "version": self.rubric.version,
                "changed": self.rubric != start.rubric,
                "reason": self.outcome["rubric"],
                **self._rubric_report,
            },
            "training": self.training,
            "notes": self.notes,
        }

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.studio.progress.say(text)

    def _accept(self, guidance: Knowledge | Rubric) -> None:
        if isinstance(guidance, Knowledge):
            self.knowledge = guidance
        else:
            self.rubric = guidance
        if kept := self.folder.save(guidance):
            self.note(f"Your edits were not part of this run. They are kept in {kept}.")

    def _keep_what_was_proved(self) -> None:
        """A lower budget may have proved a smaller draft than the one that has now failed."""
        latest = StoredRun(self.folder.path).versions(Knowledge)[-1]
        if latest.version > self.knowledge.version:
            for candidate in self._earlier_candidates:
                if candidate["kind"] == "knowledge" and candidate.get("version", 0) > self.knowledge.version:
                    self._record({**candidate, "calls": self.studio.models.ledger.used.calls})
            self.knowledge = latest
            self.note(f"Knowledge version {latest.version} was proved before the run was resumed, and still stands.")

    def _record(self, candidate: Json) -> None:
        self.folder.log(
            "candidates.jsonl", {"stage": self.stage, "calls": self.studio.models.ledger.used.calls, **candidate}
        )

    def _keep(self, trajectory: Trajectory, prompt: str, index: int) -> None:
        line = {"phase": "search", "stage": self.stage, "knowledge": prompt, "rollout": index, **trajectory.to_json()}
        self.folder.log("trajectories.jsonl", line)
        self._rolled_out = [self._rolled_out[0] + 1, self._rolled_out[1] + (len(trajectory.steps) or 1)]
        if self._rolled_out[0] % 16 == 0:
            ledger = self.studio.models.ledger
            usage = ledger.used_by["agent"]
            each = (usage.cost or 0) / max(usage.calls, 1)
            ledger.hold_back(*self._estimate.reserve(self._rolled_out[1] / self._rolled_out[0], each))

    def _keep_test(self, test: str, side: str, trajectory: Trajectory) -> None:
        self.folder.log("trajectories.jsonl", {"phase": "test", "test": test, "side": side, **trajectory.to_json()})

    def _save_draft(self, search: KnowledgeSearch) -> None:
        path = self.folder.path / "unproven.md"
        if search.draft == search.proven:
            path.unlink(missing_ok=True)
        else:
            write_text(path, search.draft.to_markdown())

    def _save_references(self) -> None:
        confidence = self.studio.confidence
        lines = [
            {"id": case.id, "confidence": confidence.of(case), **(asdict(support) if support else {"verdict": None})}
            for case in self.plan.split[0]
            if (support := confidence.verdicts.get(case.id)) or confidence.of(case) < 1
        ]
        self.folder.write_lines("references.jsonl", lines)
