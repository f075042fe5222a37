"""Reports, exports, deciding new cases and rule changes."""

import csv
import html
import itertools
import json
import re
import shutil
from html.parser import HTMLParser

import openai
import pytest
import yaml

import adaptevo_evolve as api
from benchmarks.fakes.claims import tags
from benchmarks.fakes.server import Reply, texts

from .helpers import MODEL, append, cli, lines, make_task, python

HOTEL = "Hotel in Tokyo for a fair, 2 nights at $240 a night. Receipt attached."
MARKUP = "=1+1 <img src=x><script>x()</script>[red]y[/red]\x1b[2J"


def test_the_report_is_whole_and_can_leave_case_text_out(run):
    page = api.write_report(run.path).read_text()
    for text in (
        "It helps",
        "95% interval",
        "What was tried on the training cases",
        "Reference confidence",
        "Queue",
        "Doubtful labels",
        "TU2 added",
        "Fixed",
        "approvals",
    ):
        assert text in page
    assert not re.search(r"<script|https?://|<link (?!rel=\"icon\" href=\"data:)", page)
    case_texts = [html.escape(case["text"]) for case in lines(run.path / "cases.jsonl")]
    assert any(text in page for text in case_texts)
    cli("report", run.path, "--no-case-text")
    shared = (run.path / "report.html").read_text()
    assert "K1" in shared
    assert not any(text in shared for text in [*case_texts, "Approved: ", "months ago"])


def test_markup_in_cases_labels_and_entries_stays_text(server, tmp_path):
    label = "=<b>[/x]"
    cases = [{"text": f"{MARKUP} {n}", "label": ("ok", label)[n % 2], "votes": ["ok", label]} for n in range(30)]
    task = make_task(tmp_path / "t", cases, "[evolve]\nevolve_knowledge = false\nevolve_rubric = false", rules="Rules.")
    (tmp_path / "k.md").write_text(f"## {MARKUP}\n{MARKUP}")
    server.answer = lambda _: tags(rationale=MARKUP, label=label)
    run = tmp_path / "r"
    printed = cli(
        "evolve", task, "--model", MODEL, "--api-base", server.url, "--out", run, "--knowledge", tmp_path / "k.md"
    ).stdout
    printed += cli("show", run).stdout + cli("decide", run, task / "cases.jsonl").stdout
    printed += cli("audit", task, "--no-support-judge", "--csv", tmp_path / "a.csv").stdout
    assert "\x1b" not in printed
    assert printed.count("[red]y[/red]") > 30
    assert label in printed

    elements, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: elements.add(tag)
    parser.feed(page := api.write_report(run).read_text())
    assert "&lt;script&gt;" in page
    assert not elements & {"img", "script", "b"}

    cli("decide", run, task / "cases.jsonl", "--out", tmp_path / "d.csv")
    for name in ("a.csv", "d.csv"):
        cells = list(itertools.chain(*csv.reader((tmp_path / name).read_text("utf-8-sig").splitlines())))
        assert f"'{label}" in cells
        assert not any(cell.startswith("=") for cell in cells)


def test_show_gives_each_entry_its_rule_evidence_and_history(run):
    printed = cli("show", run.path).stdout
    assert re.search(
        r"Rule +duplicate: The same kind of item.*\n +Basis .*"
        r"\n +Rests on +\d cases: c.*\n +Fixed +\d+ cases: c\d+.*\n.*\n +History +v1 added",
        printed,
    )
    append(run.path / "knowledge.md", "## Mine\nLook twice.")
    assert "have changed since that test" in cli("show", run.path).stdout
    assert [
        (c["action"], c["after"]) for c in api.diff(f"{run.path}@{run.knowledge.version}", run.path)["knowledge"]
    ] == [("added", "Mine\nLook twice.")]


def test_the_exported_prompt_carries_what_was_evaluated(finished, server):
    run, _, requests = finished
    prompt = cli("export", run.path, "--format", "prompt", "--queue", "travel").stdout
    client = openai.OpenAI(base_url=server.url, api_key="none")
    case = "<case>\nTaxi during a fair, $12. I lost the receipt.\n</case>"
    reply = client.chat.completions.create(
        model="m", messages=[{"role": "system", "content": prompt}, {"role": "user", "content": case}]
    )
    assert "<label>approved</label>" in reply.choices[0].message.content
    evaluated = next(texts(body)[0] for body in reversed(requests) if "up to $180" in texts(body)[0])
    assert texts(server.requests[0])[0].strip() == re.sub(r"<tools>.*</tools>\n\n", "", evaluated, flags=re.S)


def test_the_saved_program_answers_the_same_in_a_new_process(finished, run):
    task = finished[0].path.parent / "claims"
    here = api.load(run.path)(HOTEL, queue="travel")
    program = shutil.move(api.export(run.path, "dspy"), run.path.parent)
    shutil.rmtree(run.path)
    code = "import sys, adaptevo_evolve as a; agent = a.load(sys.argv[1], task=sys.argv[2]); "
    code += "p = agent(sys.argv[3], queue='travel'); print(p.label, p.evidence)"
    assert python(code, program, task, HOTEL).strip() == f"{here.label} {here.evidence}"
    assert here.label == "approved"
    assert here.trajectory.calls[0].result.text == "high-cost"


def test_the_skill_folder_holds_the_rules_and_every_entry(run):
    folder = run.path / "export" / "claims"
    assert api.export(run.path, "skill") == str(folder)
    _, front, body = (folder / "SKILL.md").read_text().split("---\n", 2)
    assert yaml.safe_load(front)["name"] == "claims"
    assert all(entry.evidence in body for entry in run.knowledge.entries)
    assert "$180" in (folder / re.search(r"\((references/.*?)\)", body)[1]).read_text()


def test_decide_reads_a_stream_survives_a_bad_line_and_flags_disagreement(run, server):
    answers = itertools.cycle(["approved", "approved", "personal"])
    server.answer = lambda body: tags(
        rationale="Because.", label=next(answers) if "Spa" in texts(body)[1] else "approved"
    )
    stream = "\n".join(
        [
            json.dumps({"text": HOTEL, "queue": "travel"}),
            "{broken",
            json.dumps({"id": "x", "text": "Spa", "queue": "travel"}),
        ]
    )
    printed = cli("decide", run.path, "-", "--rollouts", 3, "--api-base", server.url, "--json", stdin=stream).stdout
    found = [(d["id"], d["label"], d["review"]) for d in map(json.loads, printed.splitlines())]
    assert found == [("1", "approved", False), ("2", None, True), ("x", "approved", True)]


def test_a_loaded_agent_works_again_after_an_outage(run, server):
    agent, replies = api.load(run.path, api_base=server.url), iter([Reply("no", 401), tags(label="approved")])
    server.answer = lambda _: next(replies)
    with pytest.raises(api.Stopped):
        agent(HOTEL, queue="travel")
    assert agent(HOTEL, queue="travel").label == "approved"


def blocks(run):
    return {block.split(":")[0]: block.strip() for block in (run.path / "knowledge.md").read_text().split("\n## ")[1:]}


@pytest.mark.parametrize("with_cases", [False, True])
def test_recheck_touches_only_what_rests_on_the_changed_rule(run, claims, server, tmp_path, with_cases):
    append(run.path / "knowledge.md", "## K20: Odd  spacing\n* serves rule: personal\n\n\nKept   as typed.")
    before, hotels = blocks(run), {entry.id for entry in run.knowledge.entries if "hotel" in entry.trigger}
    version = run.knowledge.version
    cases = ["--cases", claims / "later.jsonl"] * with_cases
    result = json.loads(cli("recheck", run.path, "--rules", claims / "travel-later.md", *cases, "--json").stdout)
    assert result["changed_rules"] == {"travel": ["over_limit"]}
    assert {entry["id"] for entry in result["entries"]} == hotels
    assert sorted(entry["action"] for entry in result["entries"]) == ["kept", "revised"]
    assert all(("new cases" in entry["reason"]) == with_cases for entry in result["entries"])
    after = blocks(run)
    [revised] = [id_ for id_ in before if before[id_] != after[id_]]
    assert ("$180" in before[revised], "$220" in after[revised], run.knowledge.version) == (True, True, version + 1)
    assert "up to $220" in api.export(run.path, queue="travel")
    assert "no limit of $180" in cli("diff", f"{run.path}@{version}", run.path).stdout
    later = api.evolve(
        claims, MODEL, out=tmp_path / "next", api_base=server.url, knowledge=run.path, rounds=1, evolve_rubric=False
    )
    assert later.knowledge == run.knowledge


def test_recheck_retires_an_entry_whose_rule_is_gone(run, claims):
    text = (claims / "equipment.md").read_text()
    (claims / "new.md").write_text(re.sub(r"## duplicate.*?\n\n", "", text, flags=re.S))
    [entry] = api.recheck(run.path, {"equipment": claims / "new.md"})["entries"]
    assert entry["action"] == "retired"
    assert "past_claims" not in run.knowledge.for_agent("equipment")
