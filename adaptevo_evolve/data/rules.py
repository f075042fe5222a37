"""Turn a rules document into a queue."""

from collections.abc import Sequence
from pathlib import Path

from ..core.cases import Queue
from ..core.errors import InputError
from ..core.labels import fold, heading_names
from ..core.sections import split_sections
from .files import read_text


def read_rules(*paths: Path) -> str:
    """The documents joined: rules shared by every queue, then a queue's own."""
    texts = [read_text(path).strip() for path in paths]
    for path, text in zip(paths, texts, strict=True):
        if not text:
            raise InputError(f"{path}: is empty. Write the rules that the agent should follow.")
    return "\n\n".join(texts)


def make_queue(name: str, document: str, labels: Sequence[str], pass_label: str | None) -> Queue:
    """A `##` heading that names a label holds its rule; the rest is general."""
    known = {fold(label): label for label in labels}
    general = []
    rules: dict[str, str] = {}
    for section in split_sections(document):
        names = heading_names(section.heading) if section.heading else []
        if label := next((known[fold(name)] for name in names if fold(name) in known), None):
            subtitle = "" if fold(names[2]) == fold(label) else section.heading
            rules[label] = "\n".join(part for part in (rules.get(label), subtitle, section.body) if part)
        elif section.source.strip():
            general.append(section.source.strip())
    ordered = dict.fromkeys([*([pass_label] if pass_label else []), *rules, *sorted(labels)])
    return Queue(name, tuple(ordered), pass_label, "\n\n".join(general), rules, document)


def headings(document: str) -> dict[str, str]:
    """Each name that a heading may stand for, by its folded form."""
    sections = [section.heading for section in split_sections(document) if section.heading]
    return {fold(name): name for heading in sections for name in heading_names(heading)}
