import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptevo_evolve import InputError, Knowledge, Rubric
from adaptevo_evolve.core.knowledge import Entry
from adaptevo_evolve.core.sections import split_sections
from adaptevo_evolve.core.stamp import as_line

pieces = st.sampled_from(["## ", "\n", "<!--", "-->", "```", "- **Trigger:** ", "K2", "*", "a", "通", " ", ":", "# "])
awkward = st.lists(pieces, max_size=8).map("".join)
ENTRY = Entry(
    "K1",
    trigger="A link is posted.",
    evidence="See who gains.",
    boundary="Spam if the author does.",
    exceptions="None.",
)


@given(st.lists(st.tuples(awkward, awkward), max_size=4))
def test_model_written_entries_survive_their_markdown(texts):
    entries = [Entry(f"K{n}", trigger=as_line(a), boundary=as_line(b), label="x") for n, (a, b) in enumerate(texts, 1)]
    knowledge = Knowledge(tuple(entries), 3)
    assert Knowledge.from_markdown(knowledge.to_markdown()) == knowledge


@given(awkward)
def test_sections_lose_no_text(text):
    assert "".join(section.source for section in split_sections(text)) == text


def test_a_persons_own_markdown_is_knowledge_and_is_kept_as_written():
    own = "## K7: Links\n\nSome  prose.\n\n* **trigger**: a link\n  on two lines\n<!-- private -->"
    knowledge = Knowledge.from_markdown(f"# Mine\nBe strict.\n\n{own}\n\n## Quotes\n```\n## not a heading\n```\n")
    assert [entry.id for entry in knowledge.entries] == ["K8", "K7", "K9"]
    assert knowledge.entries[1].trigger == "a link on two lines"
    assert "private" not in knowledge.for_agent("default")
    assert own in knowledge.to_markdown()
    assert Knowledge.from_markdown(knowledge.to_markdown()) == knowledge


@pytest.mark.parametrize("name", ["default", "moderation"])
def test_starter_rubrics_load_back_after_a_change(name):
    rubric = Rubric.load(name).with_check("tool_use", "Is it new?", replaces="TU1", anchor=(0.4, "Half."))
    assert Rubric.from_markdown(rubric.to_markdown()) == rubric
    assert rubric.version == 1
    assert "TU1" not in rubric.checks


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(weight 0.20)", "(weight 0.5)", "weights are fixed"),
        ("## Tool use", "## Tol use", "did you mean 'tool use'"),
        ("**RF2:**", "**RF1:**", "second check"),
        ("**Score 0.6:** A step", "**Score 0.5:** A step", "its own score"),
        ("- **EC1:** Is", "- Is", "expected"),
    ],
)
def test_a_broken_rubric_gets_an_error_with_its_line(old, new, message):
    text = Rubric.load().to_markdown()
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(InputError, match=f"line {line}: .*{message}"):
        Rubric.from_markdown(text.replace(old, new))


def test_a_newer_format_is_refused():
    with pytest.raises(InputError, match="Upgrade"):
        Knowledge.from_markdown("<!-- adaptevo knowledge, format 2, version 1 -->")
