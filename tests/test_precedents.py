import json
import re
from collections import Counter

import pytest

import adaptevo_evolve as api
from adaptevo_evolve.agents.precedents import Mix, Precedents
from adaptevo_evolve.agents.styles import LeanStyle
from adaptevo_evolve.core.cases import CaseInput
from adaptevo_evolve.core.guidance import Precedent
from benchmarks.fakes import topics
from benchmarks.fakes.claims import field, tags
from benchmarks.fakes.server import texts

from .helpers import MODEL, cli, make_task

POOL = [
    Precedent(str(number), "default", *case)
    for number, case in enumerate(
        [
            ("My card has not arrived", "late"),
            ("When will the card be delivered?", "estimate"),
            ("我的卡还没有收到", "late"),
            ("充值失败了怎么办", "top-up"),
        ]
    )
]
CASES = [{**case, "text": " ".join(case["text"].split()[:4] * 2)} for case in topics.cases(300)]


@pytest.mark.parametrize(
    ("text", "nearest"), [("delivery date?", ["1"]), ("为什么充值失败", ["3"]), ("zzz", []), ("", [])]
)
def test_the_nearest_case_is_found_in_english_and_chinese(text, nearest):
    assert [p.id for p in Precedents(POOL, Mix(1)).for_case(CaseInput(text))] == nearest


def test_a_case_gets_no_precedent_from_its_own_family_or_another_queue():
    precedents = Precedents(POOL, Mix(4, standing=4), {"0": "a", "1": "b", "2": "a", "3": "c"})
    assert {p.id for p in precedents.for_case(CaseInput("My card", "0"))} == {"1", "3"}
    assert precedents.for_case(CaseInput("My card", "new"))[-1].id == "0"
    assert precedents.for_case(CaseInput("My card", queue="other")) == ()


def following(body):
    """An agent that ignores knowledge, and gives the label of the nearest precedent."""
    system, user = texts(body)[:2]
    if not system.startswith("Decide"):
        return topics.topics_model(body)
    shown = field(user, "precedents").splitlines()[1:]
    return tags(label=json.loads(shown[-1])["label"] if shown else "allowed")


def evolve(server, tmp_path, answer, cases=CASES, toml="", **options):
    server.answer = answer
    task = make_task(tmp_path / "task", cases, toml, topics.RULES)
    return api.evolve(task, MODEL, out=tmp_path / "run", api_base=server.url, evolve_rubric=False, **options)


def test_precedents_ship_where_they_win_and_go_wherever_the_agent_does(server, tmp_path):
    run = evolve(server, tmp_path, following)
    test = run.summary["test"]
    assert (run.summary["evidence"]["shipped"], run.knowledge.entries) == ("precedents", ())
    assert test["after"]["ela"] > 0.95 > test["before"]["ela"]
    for system, user in (texts(body) for body in server.requests if "<precedents>" in texts(body)[1]):
        assert "Report" not in system
        assert json.dumps(field(user, "case")) not in field(user, "precedents")
    text = "Report 999 on topic1:"
    (run.path / "journal.jsonl").unlink()
    assert next(api.decide(run.path, [text]))["label"] == "fraud"
    assert api.load(api.export(run.path, "dspy"), api_base=server.url)(text).label == "fraud"
    assert "only --format dspy carries" in cli("export", run.path).stderr
    assert "go into each prompt" in api.write_report(run.path).read_text()
    options = {"knowledge": run.path, "api_base": server.url}
    assert api.evaluate(tmp_path / "task", MODEL, **options)["test"] == test
    assert api.evaluate(tmp_path / "task", MODEL, precedents="off", **options)["test"]["after"] == test["before"]

    (tmp_path / "new.md").write_text(topics.RULES.replace("counts as spam", "now calls spam"))
    assert api.recheck(run.path, tmp_path / "new.md")["dropped_precedents"] == run.summary["precedents"]
    assert api.load(run.path).precedents is None


@pytest.mark.parametrize(("setting", "shipped"), [("auto", "knowledge"), ("off", "knowledge"), ("on", "both")])
def test_knowledge_wins_a_tie_unless_precedents_are_asked_for(server, tmp_path, setting, shipped):
    def either(body):
        return topics.topics_model(body) if "<knowledge>" in texts(body)[0] else following(body)

    run = evolve(server, tmp_path, either, precedents=setting)
    assert run.summary["evidence"]["shipped"] == shipped
    assert any("<precedents>" in texts(body)[1] for body in server.requests) == (setting != "off")


def test_both_ship_when_each_fixes_cases_that_the_other_does_not(server, tmp_path):
    def half_and_half(body):
        by_precedent = texts(body)[0].startswith("Decide") and re.search("topic[123]:", field(texts(body)[1], "case"))
        return following(body) if by_precedent else topics.topics_model(body)

    run = evolve(server, tmp_path, half_and_half)
    assert (run.summary["evidence"]["shipped"], run.summary["evidence"]["grade"]) == ("both", "proved")
    assert run.summary["usage"]["agent"]["calls"] - 2 * run.summary["test"]["cases"] <= 4 * 210


def test_doubtful_references_are_no_precedents(server, tmp_path):
    doubtful = {case["id"]: ["spam", "unsafe", "unsafe"] for case in CASES[::5]}
    cases = [
        {**case, "label": "spam", "votes": doubtful[case["id"]]} if case["id"] in doubtful else case for case in CASES
    ]
    pool = api.load(evolve(server, tmp_path, following, cases).path).precedents.pool
    assert len(pool) > 150
    assert doubtful.keys().isdisjoint(precedent.id for precedent in pool)


def test_a_small_proposer_writes_nothing_and_a_small_agent_gets_example_turns(server, tmp_path):
    def small(body):
        turns = texts(body)
        return turns[-2] if len(turns) > 2 else "Label: allowed"

    run = evolve(server, tmp_path, small, toml='[models.agent]\nstyle = "lean"')
    assert (run.summary["evidence"]["shipped"], list(run.summary["usage"])) == ("precedents", ["agent"])
    assert "too small to study" in run.summary["notes"][0]
    assert len(texts(server.requests[-1])) == 2 + 2 * LeanStyle.precedents.nearest


def test_where_shared_words_tell_nothing_every_decision_gets_the_same_examples_of_each_label():
    pool = [Precedent(str(n), "default", f"For sale: item{n}", "abcd"[hash((n, 1)) % 4]) for n in range(100)]
    precedents = Precedents(pool, Mix(3, standing=8), {p.id: p.id for p in pool}).fitted()
    shown = precedents.for_case(CaseInput("For sale: item7"))
    assert shown == precedents.for_case(CaseInput("Anything else"))
    assert Counter(p.label for p in shown) == dict.fromkeys("abcd", 2)
