"""A made-up task of any size, and a scripted model for it. It tests speed, budgets and faults, never accuracy.

Each report is about one topic. The agent calls every report allowed until its knowledge names the topic.
"""

import random
import re
from collections import defaultdict

from .claims import field, shown_cases, tags
from .server import Body, texts

LABELS = ("allowed", "fraud", "spam", "unsafe")
TOPICS = {f"topic{number}": LABELS[number % 4 * (number < 8)] for number in range(24)}
RULES = "Label each report.\n" + "".join(f"\n## {label}\nWhat the policy counts as {label}.\n" for label in LABELS)


def cases(count: int, seed: int = 0) -> list[dict[str, str]]:
    chance = random.Random(seed)

    def case(number: int, topic: str) -> dict[str, str]:
        filler = " ".join(f"w{int(chance.paretovariate(0.3)) % 20_000}" for _ in range(20))
        return {"id": f"r{number}", "text": f"Report {number} on {topic}: {filler}", "label": TOPICS[topic]}

    return [case(number, chance.choice(list(TOPICS))) for number in range(count)]


def _topic(text: str) -> str:
    return re.findall(r"Report \d+ on (\w+)", text)[0]


def entry(topic: str, label: str, numbers: list[int], **more: object) -> dict[str, object]:
    boundary = f"A report on {topic} is {label}."
    return {"title": topic, "label": label, "trigger": "A report.", "boundary": boundary, "cases": numbers[:3], **more}


def topics_model(body: Body) -> str:
    system, user = texts(body)[:2]
    if system.startswith("Decide"):
        topic = _topic(field(user, "case"))
        found = re.search(rf"(?:\[(K\d+)\] .*\n.*\n.*)?A report on {topic} is (\w+)", field(system, "knowledge"))
        cited = {"used_entry": found[1]} if found and found[1] else {}
        return tags(rationale="Read.", label=found[2] if found else "allowed", **cited)
    if system.startswith("Study"):
        wrong = defaultdict(list)
        for case in shown_cases(user):
            wrong[_topic(case["text"]), case["label"]] += [case["n"]] * ("agent" in case)
        entries = [entry(*kind, numbers) for kind, numbers in sorted(wrong.items()) if len(numbers) > 1]
        return "\n".join([tags(findings="Some topics are missed."), *(tags(entry=each) for each in entries)])
    if system.startswith(("Merge", "Mend")):
        lines = {line.split(",")[0]: line for line in field(user, "draft").splitlines() if line.startswith("{")}
        return "\n".join([tags(findings="They agree."), *(tags(entry=line) for line in lines.values())])
    if system.startswith("Judge whether"):
        return tags(reason="It fits.", verdict="supported", cause="none")
    return tags(finding="None is unfit.")
