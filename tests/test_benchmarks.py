import json
import random

import pytest
from typer.testing import CliRunner

from benchmarks import page
from benchmarks.__main__ import app
from benchmarks.arena import CONTESTANTS
from benchmarks.fakes.claims import claims_model, tags
from benchmarks.fakes.server import texts
from benchmarks.fakes.world import World, _lessons
from benchmarks.store import read

from .helpers import MODEL, ROOT


def test_simulate_prints_every_contestant_within_the_budget_and_repeats():
    arguments = ["simulate", "--seed", "1000", "--noise", "0.1", "--budget", "600", "--json"]
    rows = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert [row["optimizer"] for row in rows] == list(CONTESTANTS)
    assert all(row.keys() == {"optimizer", "gain", "calls"} and row["calls"] <= 660 for row in rows)
    assert json.loads(CliRunner().invoke(app, [*arguments, "--only", "adaptevo"]).stdout) == [
        rows[CONTESTANTS.index("adaptevo")]
    ]


def test_the_simulated_proposer_knows_only_its_prompt():
    case = "Report 1 on aldor, with photo and phone."
    assert _lessons(case, random.Random(1)) == ([], set())
    assert _lessons(f"{case}\nDecision: spam\nReference: fraud", random.Random(1))[0] == [("aldor", "fraud")]


def test_a_right_lesson_helps_and_an_overgeneral_one_harms():
    world = World(0)
    topic = next(topic for topic in world.truth if world.truth[topic] != world.belief[topic])
    right, broad = (
        world.accuracy(f"If it mentions {word}, label it {world.truth[topic]}.") for word in (topic, "photo")
    )
    assert right > world.accuracy("") > broad


@pytest.mark.parametrize(("cap", "code"), [(50, 0), (0.3, 3)])
def test_the_hosted_comparison_keeps_its_cost_cap(claims, server, tmp_path, cap, code):
    ours = ("Decide", "Judge", "An agent keeps", "Say whether")
    advice = dict.fromkeys(
        ("new_instruction", "proposed_instruction", "lessons", "observations", "summary"), "Call past_claims."
    )
    server.answer = lambda body: claims_model(body) if texts(body)[0].startswith(ours) else tags(**advice)
    flags = [
        "--model",
        MODEL,
        "--api-base",
        server.url,
        "--max-cost",
        cap,
        "--input-price",
        1,
        "--output-price",
        1,
        "--budget",
        150,
    ]
    result = CliRunner().invoke(
        app, list(map(str, ["hosted", claims, *flags, "--out", tmp_path / "c"])), catch_exceptions=False
    )
    assert result.exit_code == code
    assert sum(map(sum, server.billed)) / 1e6 <= cap
    if code == 0:
        gepa = read("comparison", tmp_path / "c")["gepa"]
        assert gepa["test"]["after"]["ela"] > gepa["test"]["before"]["ela"]


def test_the_benchmark_page_shows_the_stored_results():
    text = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    assert page.filled(text) == text
