"""What a proposer writes, on its way into knowledge."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from adaptevo_evolve import Knowledge
from adaptevo_evolve.core.knowledge import Entry
from adaptevo_evolve.core.stamp import as_line
from adaptevo_evolve.data.rules import make_queue
from adaptevo_evolve.search.privacy import Scrubber
from adaptevo_evolve.search.state import Draft
from adaptevo_evolve.search.vetting import read_lessons, vetted

from .helpers import RULES

QUEUE = make_queue("default", RULES + "Write to help@example.org.", ["ok", "spam"], "ok")
CASES = [
    "Hello! Buy the very best pills from our shop today",
    "Ask Odile Brandt (odile@example.org, +44 20 7946 0958) about Apple Pay",
    "Does Apple Pay work here?",
    "你好，请加微信领取优惠券，数量有限先到先得，错过今天再等一年",  # noqa: RUF001
]
ENTRY = {"label": "SPAM", "trigger": "A shop is named.", "boundary": "It is spam.", "cases": [1, 2]}


def lesson(reply):
    lessons = read_lessons([reply], QUEUE, "", {1: "a", 2: "b"}, Scrubber(CASES, QUEUE.document))
    start = Knowledge((Entry("K1", trigger="A link.", boundary="It is ok."),))
    return vetted(Draft(tuple(lessons)), start, QUEUE, "", 400).lessons[0]


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({}, ""),
        ({"exceptions": "Bei Empfehlungen von Freunden wende sie nicht an."}, ""),
        ({"exceptions": "-", "evidence": None, "cases": ["1", 2], "trigger": ["a shop", "a store"]}, ""),
        ({"boundary": ""}, "says nothing"),
        ({"cases": [1, 1, 77]}, "fewer than 2 cases"),
        ({"trigger": "A link.", "boundary": "It is ok."}, "repeats"),
        ({"evidence": "Look again. " * 40}, "size limit"),
        ({"basis": "Conflict", "gap": "Adverts are allowed."}, "contradicts the rules: Adverts"),
        ({"cases": "many"}, "not JSON of the form"),
    ],
)
def test_entries_are_refused_with_a_reason(change, refusal):
    found = lesson(json.dumps({**ENTRY, **change}))
    assert refusal in found.refusal
    assert bool(refusal) == bool(found.refusal)


def test_fenced_json_is_read():
    found = lesson(f"```json\n{json.dumps(ENTRY)}\n```")
    assert (found.refusal, found.entry.label, found.cases) == ("", "spam", ("a", "b"))


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("As in: hello, buy the very best pills from our shop today.", "As in: [...]."),
        ('Phrases like "the very best pills".', None),
        ("See the note from Odile Brandt (odile@example.org).", "See the note from [...] ([...])."),
        ("Call +44 20 7946 0958 or @odile_b.", "Call [...] or [...]."),
        ("Apple Pay over $1,250,000 goes to help@example.org.", None),
        ("留言让读者加微信领取优惠券。", None),
        (f"例如{CASES[3]}。", "例如[...]。"),
    ],
)
def test_copies_and_personal_details_are_removed_and_typical_phrases_stay(written, kept):
    assert lesson(json.dumps({**ENTRY, "evidence": written})).entry.evidence == (kept or written)


@given(st.lists(st.sampled_from(["!", "[", "]", "(", ")", "x", ":", "<img", "<http://a.b>", "\x1b", "\n", "\u202e"])))
def test_model_text_renders_as_no_image_link_or_html_and_holds_no_control_code(pieces):
    line = as_line("".join(pieces))
    tokens = MarkdownIt().parseInline(line)[0].children or []
    assert not {token.type for token in tokens} & {"image", "link_open", "html_inline"}
    assert line.isprintable()
    assert as_line(line) == line
