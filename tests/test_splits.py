"""A case that has trained never becomes a test case."""

import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import adaptevo_evolve as api
from adaptevo_evolve.api.plan import make_plan
from adaptevo_evolve.core.cases import Case, CaseInput
from adaptevo_evolve.data.families import families, near_duplicates
from adaptevo_evolve.data.splits import marks, train_and_test
from benchmarks.fakes import topics

from .helpers import MODEL, lines, make_task

CASES = [{"text": case["text"], "label": case["label"]} for case in topics.cases(200)]


@pytest.fixture
def first(server, tmp_path):
    server.answer = topics.topics_model
    task = make_task(tmp_path / "task", CASES, rules=topics.RULES)
    options = {"evolve_rubric": False, "precedents": "off", "seed": 3}
    return api.evolve(task, MODEL, out=tmp_path / "first", api_base=server.url, **options)


def numbers(texts):
    return {text.split()[1] for text in texts}


def side(run, name):
    return numbers(row["text"] for row in lines(run.path / "cases.jsonl") if row["split"] == name)


def held_out(task, **options):
    return numbers(case.input.text for case in make_plan(task, MODEL, **options).split[1])


CHANGES = {
    "corrected": [{**case, "label": "spam"} if n % 20 == 0 else case for n, case in enumerate(CASES)],
    "grown": CASES + [{"text": case["text"], "label": case["label"]} for case in topics.cases(300)[200:]],
    "given ids": [{**case, "id": f"n{n}"} for n, case in enumerate(reversed(CASES))],
    "grouped": [{**case, "group": f"g{n // 2}"} for n, case in enumerate(CASES)],
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_task_remembers_what_trained(first, tmp_path, change):
    test = held_out(make_task(tmp_path / "task", CHANGES[change], rules=topics.RULES), seed=3)
    assert test.isdisjoint(side(first, "train"))
    assert len(test) >= (10 if change == "grouped" else 0.26 * len(CHANGES[change]))


@pytest.mark.parametrize(
    "cases",
    [
        *CHANGES.values(),
        [{**case, "text": f"{case['text']} (edited)"} for case in CASES],
        [{**case, "split": ("train", "test")[n % 2]} for n, case in enumerate(CASES)],
    ],
)
def test_knowledge_remembers_what_trained_it_in_any_folder_and_under_any_seed(first, tmp_path, cases):
    task = make_task(tmp_path / "elsewhere", cases, rules=topics.RULES)
    for knowledge in (first.path, first.knowledge):
        test = held_out(task, knowledge=knowledge, seed=9)
        assert test
        assert test.isdisjoint(side(first, "train"))


def test_an_unchanged_task_gives_the_same_test_and_a_knowledge_object_keeps_its_seed(first, tmp_path):
    assert held_out(tmp_path / "task", knowledge=first.knowledge) == side(first, "test")
    assert held_out(tmp_path / "task") != side(first, "test")


def test_what_trained_is_passed_on_through_a_run_that_lacks_the_case(first, server, tmp_path):
    task = make_task(tmp_path / "later", CHANGES["grown"][200:], rules=topics.RULES)
    second = api.evolve(task, MODEL, out=tmp_path / "2", api_base=server.url, knowledge=first.path, evolve_rubric=False)
    shutil.rmtree(first.path / "versions")
    test = held_out(make_task(tmp_path / "all", CHANGES["grown"], rules=topics.RULES), knowledge=second.path, seed=1)
    assert test.isdisjoint(side(first, "train") | side(second, "train"))


@given(st.integers(0, 10**6))
def test_no_edit_of_labels_or_rows_puts_a_trained_case_in_the_test(seed):
    chance = random.Random(seed)

    def draw():
        return [Case(CaseInput(f"t{n}", f"c{n}"), chance.choice("ab")) for n in chance.sample(range(60), 40)]

    train, _ = train_and_test(draw(), 0.3, 0)
    _, test = train_and_test(draw(), 0.3, 0, set().union(*map(marks, train)))
    assert {case.id for case in test}.isdisjoint(case.id for case in train)


def test_copies_in_the_test_count_once(server, tmp_path):
    server.answer = topics.topics_model
    task = make_task(tmp_path, [{**case, "split": "test"} for case in CASES[:10] * 3], rules=topics.RULES)
    for options in ({}, {"cases": task / "cases.jsonl"}):
        assert api.evaluate(task, MODEL, api_base=server.url, **options)["test"]["cases"] == 10


def test_near_duplicates_are_found_in_any_script_and_a_shared_form_is_no_family():
    texts = ["Where is the new card that I ordered?", "今天下单的新卡什么时候能寄到我家", "My top-up failed"]
    assert near_duplicates([*texts, f"{texts[0]} Thanks", f"{texts[1]}啊", "", ""]) == [0, 1, 2, 0, 1, 5, 6]
    forms = [Case(CaseInput(f"Note {n}: do come and see my new shop", f"c{n}"), "a") for n in range(40)]
    assert len(set(families(forms).values())) == 40
