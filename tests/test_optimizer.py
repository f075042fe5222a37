import re
from dataclasses import replace

import dspy
import pytest
from dspy import lm15

import adaptevo_evolve as api
from benchmarks.fakes.claims import tags

ENTRY = {
    "trigger": "A link appears.",
    "evidence": "Look for a shop.",
    "boundary": "A shop link is spam.",
    "cases": list(range(80)),
}
TRAINSET = [
    dspy.Example(text=f"Note {n}: {'see my shop' if n % 2 else 'hello all'}", label=("ok", "spam")[n % 2]).with_inputs(
        "text"
    )
    for n in range(80)
]


class Engine:
    """Knows that a shop is spam only once its instructions say so."""

    def __init__(self):
        self.prompts = []

    def complete(self, request):
        system, text = request.system, "\n".join(message.text or "" for message in request.messages)
        self.prompts.append(system + text)
        label = "spam" if "shop link" in system and "my shop" in text else "ok"
        if system.startswith("Study"):
            reply = tags(findings="Shops.", entry=ENTRY)
        elif "tool_calls" in system:
            reply = tags(
                next_thought="Done.", tool_calls={"tool_calls": [{"name": "submit", "args": {"label": label}}]}
            )
        else:
            known = {"finding": "Fine.", "reasoning": "Because.", "plan": "Read it.", "label": label}
            reply = tags(**{name: value for name, value in known.items() if f"<{name}>" in system})
        return lm15.Response(None, request.model, lm15.Message.assistant(reply), "stop", lm15.Usage())


@pytest.fixture
def engine():
    with dspy.context(lm=dspy.LM("scripted/m", engine=(engine := Engine()), cache=False)):
        yield engine


def lookup(name: str) -> str:
    """Looks a user up."""
    return name


@pytest.mark.parametrize(
    "make", [dspy.Predict, dspy.ChainOfThought, lambda signature: dspy.ReAct(signature, tools=[lookup])]
)
def test_compile_improves_a_copy_and_leaves_the_student_untouched(engine, make):
    student, optimizer = make("text -> label"), api.AdaptEvo()
    before = student.dump_state()
    compiled = optimizer.compile(student, trainset=TRAINSET)
    assert student.dump_state() == before
    assert (student(text="my shop").label, compiled(text="my shop").label) == ("ok", "spam")
    assert [candidate["verdict"] for candidate in optimizer.result.candidates] == ["accepted"]
    fresh = make("text -> label")
    fresh.load_state(compiled.dump_state())
    assert fresh(text="my shop").label == "spam"


def test_the_users_metric_decides_what_is_a_gain(engine):
    optimizer = api.AdaptEvo(lambda example, prediction: prediction.label == "ok")
    optimizer.compile(dspy.Predict("text -> label"), trainset=TRAINSET)
    assert not optimizer.result.knowledge.entries


def test_examples_without_answers_work_with_a_metric_and_the_valset_is_never_shown(engine):
    bare = [dspy.Example(text=example.text).with_inputs("text") for example in TRAINSET]
    optimizer = api.AdaptEvo(lambda example, prediction: (prediction.label == "spam") == ("shop" in example.text))
    compiled = optimizer.compile(dspy.Predict("text -> label"), trainset=bare[:20], valset=bare[20:])
    assert compiled(text="my shop").label == "spam"
    shown = [
        int(n) for prompt in engine.prompts if prompt.startswith("Study") for n in re.findall(r"Note (\d+)", prompt)
    ]
    assert max(shown) < 20


def test_it_works_inside_better_together(engine):
    student = dspy.Predict("text -> label")
    student.set_lm(dspy.settings.lm)
    together = dspy.BetterTogether(
        metric=lambda example, prediction, *_: example.label == prediction.label, k=api.AdaptEvo()
    )
    assert together.compile(student, trainset=TRAINSET, strategy="k")(text="my shop").label == "spam"


def test_cut_off_replies_of_a_stock_adapter_are_not_mistakes(engine, monkeypatch):
    complete = engine.complete
    monkeypatch.setattr(engine, "complete", lambda request: replace(complete(request), finish_reason="length"))
    optimizer = api.AdaptEvo()
    optimizer.compile(dspy.Predict("text -> label"), trainset=TRAINSET)
    assert "80 were cut off" in optimizer.result.stop_reason
    assert (optimizer.result.grade, optimizer.result.candidates) == ("none", [])
