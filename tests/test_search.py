"""The knowledge search, in the simulated world."""

import json
import random
import shutil
from types import SimpleNamespace

import dspy
import pytest

import adaptevo_evolve as api
from adaptevo_evolve.agents.evaluator import AgentSubject
from adaptevo_evolve.api.plan import make_plan
from adaptevo_evolve.core.errors import BudgetSpent
from adaptevo_evolve.search import probe
from adaptevo_evolve.search.discovery import Attempt, Group, Survey
from adaptevo_evolve.search.editions import FirstEdition
from adaptevo_evolve.search.gate import cases_to_prove
from adaptevo_evolve.search.knowledge_search import discovery_and_validation
from adaptevo_evolve.search.screen import Screen
from adaptevo_evolve.search.trial import Trial
from benchmarks.data import write_task
from benchmarks.fakes import world as simulated
from benchmarks.fakes.server import FakeServer, texts
from benchmarks.fakes.world import RULES, World

from .helpers import MODEL, ROOT, cli


def task_in(folder, world, cases=750, noise=0.2):
    return write_task(folder / "task", RULES, world.cases(cases, noise), 'pass_label = "allowed"')


def evolve(folder, world, cases=750, **options):
    model = dspy.LM("simulated/model", engine=world)
    return api.evolve(task_in(folder, world, cases), model, out=folder / "run", evolve_rubric=False, **options)


@pytest.mark.parametrize("seed", [1000, 1001, 1002])
def test_an_overgeneral_edit_is_dropped_and_its_good_neighbour_kept(tmp_path, monkeypatch, seed):
    world, lessons = World(seed), simulated._lessons
    monkeypatch.setattr(probe, "WAVES", 0)  # the screen must manage alone

    def with_a_bad_twin(prompt, chance, _):
        found, harmful = lessons(prompt, chance, 1.0)
        return [(chance.choice(simulated.DETAILS), found[0][1]), *found[:2]] if found else [], harmful

    monkeypatch.setattr(simulated, "_lessons", with_a_bad_twin)
    run = evolve(tmp_path, world, rounds=1)
    words = [entry.trigger.split()[-1].rstrip(".") for entry in run.knowledge.entries]
    assert len(words) >= 3
    assert set(words) <= set(simulated.TOPICS)
    assert any("it broke too many cases that were right" in candidate["reason"] for candidate in run.candidates)


def test_a_lesson_from_a_wrong_reference_is_dropped_for_misfiring_on_its_neighbours(tmp_path, monkeypatch):
    world, lessons = World(1000), simulated._lessons
    sound = next(topic for topic in world.truth if world.belief[topic] == world.truth[topic] != "spam")

    def with_a_wrong_one(prompt, chance, _):
        found = lessons(prompt, chance, 1.0)[0]
        return [(sound, found[0][1]), *found[:2]] if found and found[0][1] != world.truth[sound] else found, set()

    monkeypatch.setattr(simulated, "_lessons", with_a_wrong_one)
    run = evolve(tmp_path, world, rounds=1)
    misfired = [candidate["edits"][0] for candidate in run.candidates if "misfires" in candidate["reason"]]
    assert misfired
    assert all(sound in edit for edit in misfired)
    assert run.knowledge.entries
    assert sound not in run.knowledge.for_agent("default")


def test_the_lookup_ranks_by_rare_words_and_ignores_common_ones(tmp_path):
    listed = ["a red hat", "a red gun", "a toy gun", "a red toy gun", "a red cup", "a 玩具 cup", "a red pen"]
    rows = [{"text": text, "label": ("spam", "allowed")[n % 2]} for n, text in enumerate(listed)]
    lookup = probe.Lookup(make_plan(write_task(tmp_path, "Be fair.", rows, ""), MODEL).task.cases)
    assert [case.input.text for case in lookup.nearest("A red TOY gun.")] == ["a toy gun", "a red toy gun", "a red gun"]
    assert [case.input.text for case in lookup.nearest("卖玩具")] == ["a 玩具 cup"]
    assert lookup.nearest("a red thing") == lookup.nearest("") == []


@pytest.mark.parametrize("harmful", [True, False])
def test_a_persons_entry_is_deleted_only_if_that_helps(tmp_path, monkeypatch, harmful):
    world = World(1000)
    monkeypatch.setattr(simulated, "_lessons", lambda *_: ([], {"photo", "nothing"}))
    own = f"## K1\nIf a report mentions {'photo' if harmful else 'nothing'}, label it spam."
    run = evolve(tmp_path, world, knowledge=api.Knowledge.from_markdown(own))
    assert len(run.knowledge.entries) == (not harmful)
    assert ("dropped" in {candidate["verdict"] for candidate in run.candidates}) != harmful


@pytest.mark.parametrize(("lean", "stage", "step"), [(True, Trial, "run"), (False, Screen, "_heat")])
def test_what_a_first_heat_showed_goes_to_the_gate_if_the_budget_ends_the_next(
    tmp_path, monkeypatch, lean, stage, step
):
    heat, heats = getattr(stage, step), []

    def only_one(*arguments):
        if heats:
            raise BudgetSpent("the budget is spent")
        heats.append(heat(*arguments))
        return True

    monkeypatch.setattr(stage, step, only_one)
    monkeypatch.setattr(AgentSubject, "lean", property(lambda _: lean, lambda *_: None), raising=False)
    lessons = simulated._lessons
    monkeypatch.setattr(simulated, "_lessons", lambda prompt, chance, _: lessons(prompt, chance, 1.0))
    run = evolve(tmp_path, World(1001), proposals=2 if lean else 1)
    assert (run.summary["status"], run.candidates[-1]["verdict"]) == ("stopped", "accepted")


def test_the_surest_references_are_rolled_out_first(tmp_path):
    world = World(1000)
    run = evolve(tmp_path, world, rounds=1)
    votes = {case["id"]: set(case["votes"]) for case in world.cases(750, 0.2)}
    lines = (run.path / "trajectories.jsonl").read_text().splitlines()
    assert {len(votes[json.loads(line)["id"]]) for line in lines[:32]} == {1}
    assert {len(votes[f"r{n}"]) for n in range(32)} > {1}


@pytest.mark.parametrize(
    ("cases", "share", "validation"), [(100, None, 60), (150, None, 80), (400, None, 240), (150, 0.6, 90)]
)
def test_the_default_split_leaves_enough_for_mistakes_to_recur(tmp_path, cases, share, validation):
    listed = make_plan(task_in(tmp_path, World(0), cases), MODEL).task.cases
    assert len(discovery_and_validation(listed, share, 0)[1]) == pytest.approx(validation, abs=2)


def test_a_smaller_gain_keeps_more_cases_back_for_the_gate():
    assert [cases_to_prove(gain, 0.05) for gain in (0.5, 0.1, 0.05, 0)] == pytest.approx(
        [48, 123.5, 370.5, float("inf")], abs=0.5
    )


@pytest.mark.parametrize("seed", [1000, 1005])
def test_a_cap_raised_in_steps_always_ends_with_a_test_of_the_stored_knowledge(tmp_path, seed):
    world = World(seed)
    with FakeServer(world.answer) as server:
        options = {"api_base": server.url, "evolve_rubric": False, "max_calls": 850}
        run = api.evolve(task_in(tmp_path, world), MODEL, out=tmp_path / "run", **options)
        for cap in (900, 1200, 1600):
            summary = api.resume(run.path, max_calls=cap).summary
            assert len(server.requests) == summary["calls"] <= cap
            assert summary["test"]["after"]["ela"] >= summary["test"]["before"]["ela"]
            assert summary["knowledge"]["entries"] == len(run.knowledge.entries)
        assert summary["calls"] > 900


def test_knowledge_proved_under_a_lower_cap_stands_if_the_larger_draft_fails(tmp_path):
    world = World(1000)

    def fails_on_later_drafts(body):
        validating = simulated._CASE.search(texts(body)[-1])
        return "<label>spam</label>" if validating and validating[0] in panel else world.answer(body)

    with FakeServer(world.answer) as server:
        task = task_in(tmp_path, world)
        run = api.evolve(task, MODEL, out=tmp_path / "run", api_base=server.url, evolve_rubric=False, max_calls=850)
        proved, test = run.knowledge, run.summary["test"]
        panel = {case.input.text for case in discovery_and_validation(make_plan(task, MODEL).split[0], None, 0)[1]}
        server.answer = fails_on_later_drafts
        api.resume(run.path, max_calls=10**5)
    assert proved.entries
    assert [candidate["verdict"] for candidate in run.candidates[-2:]] == ["rejected", "accepted"]
    assert (run.knowledge, run.summary["test"]) == (proved, test)
    assert "still stands" in run.summary["notes"][-1]
    assert api.show(run.path)["entries"][0]["fixed"]
    assert proved.entries[0].trigger in api.write_report(run.path).read_text()


def test_a_run_stopped_under_the_first_edition_of_the_search_goes_on_with_it(tmp_path):
    """The folder under `stored/` is what the first release wrote. Never regenerate it."""
    folder = shutil.copytree(ROOT / "tests" / "stored" / "format-1-stopped", tmp_path / "stored")
    run = api.Run(folder / "run")
    summary, candidates = run.summary, run.candidates
    with FakeServer(World(1001).answer) as server:
        api.resume(run.path, task=folder / "task", api_base=server.url)
        assert (server.requests, run.candidates, run.summary["test"]) == ([], candidates, summary["test"])
        assert api.resume(run.path, max_calls=10**5).summary["status"] == "done"
    assert run.candidates[0] == candidates[0]


def test_the_first_edition_draws_no_contrasts_for_a_small_proposer():
    """A draw would change which mistakes it shows, and so every later call of a stored run."""
    proposer, chance = object.__new__(FirstEdition.PROPOSER), random.Random(0)
    proposer._lean, state = True, chance.getstate()
    right = [Attempt(SimpleNamespace(queue="default", label="spam"), None)] * 3
    assert proposer._contrasts(Group("default", "fraud", "spam", ()), Survey([], right, 3), chance) == ()
    assert chance.getstate() == state


def test_a_run_from_a_later_edition_is_not_resumed(run):
    settings = json.loads((run.path / "settings.json").read_text())
    (run.path / "settings.json").write_text(json.dumps({**settings, "search": 99}))
    (run.path / "summary.json").unlink()
    assert "Upgrade AdaptEvo" in cli("resume", run.path, code=2).stderr
