"""A simulated task and model, for what small real models cannot show. `docs/benchmarks.md` states the assumptions.

The model has one way of deciding and one way of drawing lessons from a prompt. Only the tags around its reply
follow the format that the prompt asks for, so nothing it concludes depends on which optimizer is calling.
"""

import json
import random
import re
import threading
from collections import Counter, defaultdict
from functools import lru_cache
from typing import NamedTuple

from dspy import lm15

from .server import Body, texts

LABELS = ("allowed", "fraud", "spam", "unsafe")
TOPICS = [
    f"{first}{second}" for first in ("al", "bor", "cas", "dun", "el", "fen") for second in ("dor", "ith", "mar", "vex")
]
DETAILS = ("morning", "evening", "weekend", "invoice", "photo", "phone", "email", "parcel")
FLIP_A_THOUSAND_CHARS = 0.01
FOLLOWS_LESSON = 0.9
FOLLOWS_EXAMPLE = 0.5
LESSONS_A_REPLY = 3
JUDGE_IS_SURE = 0.7
RULES = "Label each report by what it is about.\n" + "".join(
    f"\n## {x}\nReports that the policy counts as {x}.\n" for x in LABELS
)

_CASE = re.compile(r"Report (\d+) on (\w+), with (\w+) and (\w+)\.")
_LESSON = re.compile(r"mentions (\w+)\b.{0,120}?label it (\w+)", re.DOTALL)
_EXAMPLE = re.compile(r"Report \d+ on (\w+), [^\n]*\nBoundary: The label is (\w+)")


@lru_cache(maxsize=256)
def _read_guidance(text: str) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    return list(dict.fromkeys(_LESSON.findall(text))), _EXAMPLE.findall(text)


class Traits(NamedTuple):
    misconceived: int = 8
    flip: float = 0.05
    finds_cause: float = 0.7
    has_votes: bool = True


WORLDS = {
    "usual": Traits(),
    "poor-proposer": Traits(finds_cause=0.45),
    "unsteady-agent": Traits(flip=0.15),
    "no-votes": Traits(has_votes=False),
    "little-to-gain": Traits(misconceived=3),
}


class World:
    def __init__(self, seed: int, kind: str = "usual") -> None:
        self.seed, self.traits = seed, WORLDS[kind]
        chance = random.Random(f"world {seed}")
        topics = chance.sample(TOPICS, len(TOPICS))
        self.shares = {topic: 1 / (rank + 6) for rank, topic in enumerate(topics)}
        self.truth = {topic: ("allowed", *LABELS)[rank % 5] for rank, topic in enumerate(topics)}
        self.belief = dict(self.truth)
        for topic in chance.sample(topics, self.traits.misconceived):
            self.belief[topic] = chance.choice([label for label in LABELS if label != self.truth[topic]])
        self._asked: Counter[str] = Counter()
        self._lock = threading.Lock()

    def cases(self, count: int, noise: float) -> list[dict[str, object]]:
        """Each of four votes is wrong with chance `noise`, and the first is the reference."""
        chance, voting, cases = random.Random(f"cases {self.seed}"), random.Random(f"votes {self.seed}"), []
        for number in range(count):
            [topic], (first, second) = (
                chance.choices(list(self.shares), list(self.shares.values())),
                chance.sample(DETAILS, 2),
            )
            wrong = [label for label in LABELS if label != self.truth[topic]]
            draws = [(voting.random(), voting.choice(wrong)) for _ in range(4)]
            votes = [other if draw < noise else self.truth[topic] for draw, other in draws]
            text = f"Report {number} on {topic}, with {first} and {second}."
            cases.append({"id": f"r{number}", "text": text, "label": votes[0], "votes": votes * self.traits.has_votes})
        return cases

    def chances(self, topic: str, details: tuple[str, str], guidance: str) -> dict[str, float]:
        """The agent's distribution over labels. Among lessons that apply, it follows any one."""
        lessons, examples = _read_guidance(guidance)
        chances = {label: float(label == self.belief[topic]) for label in LABELS}
        for labels, strength in (
            ([label for about, label in examples if about == topic], FOLLOWS_EXAMPLE),
            ([label for word, label in lessons if word in (topic, *details) and label in LABELS], FOLLOWS_LESSON),
            (LABELS, min(1.0, (self.traits.flip + FLIP_A_THOUSAND_CHARS * len(guidance) / 1000) * 4 / 3)),
        ):
            if labels:
                chances = {x: (1 - strength) * p + strength * labels.count(x) / len(labels) for x, p in chances.items()}
        return chances

    def accuracy(self, guidance: str) -> float:
        """Exact accuracy on the whole population against the true labels, so gains have no test noise."""
        pairs = [(first, second) for first in DETAILS for second in DETAILS if first < second]
        total = sum(
            share * self.chances(topic, pair, guidance)[self.truth[topic]]
            for topic, share in self.shares.items()
            for pair in pairs
        )
        return total / len(pairs) / sum(self.shares.values())

    def answer(self, body: Body) -> str:
        """The same model, for the scripted server."""
        system, *rest = texts(body)
        return self._reply(system, "\n".join(rest))

    def complete(self, request: lm15.Request) -> lm15.Response:
        system, user = str(request.system), "\n".join(message.text or "" for message in request.messages)
        reply = self._reply(system, user)
        usage = lm15.Usage(len(system + user) // 4, len(reply) // 4)
        return lm15.Response(None, request.model, lm15.Message.assistant(reply), "stop", usage)

    def _reply(self, system: str, user: str) -> str:
        with self._lock:
            self._asked[system + user] += 1
            chance = random.Random(f"{self.seed} {self._asked[system + user]} {system} {user}")
        wanted = re.findall(r"^<(\w+)>.*</\1>$", system.partition("Reply in these tags")[2].partition("\n\n")[0], re.M)
        if "label" in wanted:
            _, topic, *details = _CASE.findall(user)[-1]
            guidance = "".join(re.findall(r"<knowledge>\n(.*)\n</knowledge>", system, re.DOTALL))
            chances = self.chances(topic, tuple(details), guidance)
            reply = f"<label>{chance.choices(list(chances), list(chances.values()))[0]}</label>"
        elif "verdict" in wanted:
            right = re.findall(r"<reference>\n(\w+)", user)[0] == self.truth[_CASE.findall(user)[0][1]]
            verdict = "ambiguous" if chance.random() > JUDGE_IS_SURE else "supported" if right else "unsupported"
            reply = f"<reason>.</reason><verdict>{verdict}</verdict><cause>none</cause>"
        elif "conflict" in wanted:
            reply = "<reason>.</reason><conflict>no</conflict>"
        else:
            reply = _formatted(wanted, system + user, *_lessons(system + "\n" + user, chance, self.traits.finds_cause))
        return reply


def _lessons(prompt: str, chance: random.Random, finds_cause: float = 0.7) -> tuple[list[tuple[str, str]], set[str]]:
    """New lessons from the mistakes in a prompt, and the words of lessons in it that a mistake shows to be harmful."""
    known = _LESSON.findall(prompt)
    mistakes, harmful = defaultdict(list), set()
    found = list(_CASE.finditer(prompt))
    for case, end in zip(found, [*(later.start() for later in found[1:]), len(prompt)], strict=False):
        about = prompt[case.end() : end]
        reference, decision = (
            next(iter(re.findall(rf"{name}: (\w+)", about)), None) for name in ("Reference", "Decision")
        )
        votes = "".join(re.findall(r"Votes: ([\w, ]+)", about)).split(", ")
        if reference and decision and reference != decision and votes.count(reference) >= max(map(votes.count, LABELS)):
            mistakes[case[2]].append((reference, case[3], case[4]))
            harmful |= {word for word, label in known if word in case.groups() and label == decision}
    lessons = []
    for topic in sorted(mistakes, key=lambda topic: -len(mistakes[topic]))[:LESSONS_A_REPLY]:
        label = Counter(reference for reference, *_ in mistakes[topic]).most_common(1)[0][0]
        word = topic if chance.random() < finds_cause else chance.choice(chance.choice(mistakes[topic])[1:])
        if (word, label) not in known:
            lessons.append((word, label))
    return lessons, harmful


def _formatted(wanted: list[str], prompt: str, lessons: list[tuple[str, str]], harmful: set[str]) -> str:
    def sentences(some: list[tuple[str, str]]) -> str:
        return " ".join(
            f"If a report mentions {word}, check that it is the subject, and label it {label}." for word, label in some
        )

    if "edit" in wanted:
        parts = {"evidence": "Check that it is the subject.", "exceptions": "None."}
        edits = [
            {"trigger": f"It mentions {word}.", "boundary": f"If so, label it {label}.", **parts}
            for word, label in lessons
        ]
        entries = re.findall(r"\[(K\d+)\] [^\[]*?mentions (\w+)", prompt)
        edits = [{"action": "delete", "targets": [id_]} for id_, word in entries if word in harmful] + edits
        return "<missing_check>The subject.</missing_check>" + "".join(
            f"<edit>{json.dumps(edit)}</edit>" for edit in edits
        )
    if "lessons" not in wanted:  # a whole new text is wanted, so it carries over what still seems right
        lessons = [
            (word, label) for word, label in dict.fromkeys(_LESSON.findall(prompt)) if word not in harmful
        ] + lessons
    return "".join(f"<{name}>{sentences(lessons) or 'Read the report closely.'}</{name}>" for name in wanted)
