"""Cut a Markdown document at its second-level headings. Rules, knowledge and rubrics all have that shape."""

import itertools
import re
from dataclasses import dataclass

from markdown_it import MarkdownIt


@dataclass(frozen=True)
class Section:
    heading: str | None
    """None for text under no second-level heading."""
    line: int
    body: str
    source: str


def split_sections(text: str) -> list[Section]:
    """The sections in order. Their `source` strings join to exactly `text`."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    tokens = MarkdownIt("commonmark").disable(["html_block", "lheading"]).parse(text)
    starts: dict[int, str | None] = {0: None}
    for token, inline in itertools.pairwise(tokens):
        if token.type == "heading_open" and token.tag in ("h1", "h2") and token.level == 0 and token.map:
            starts[token.map[0]] = inline.content.strip() if token.tag == "h2" else None
    sections = []
    for (start, heading), end in zip(starts.items(), [*list(starts)[1:], len(lines)], strict=True):
        body = "".join(lines[start + (heading is not None) : end]).strip()
        sections.append(Section(heading, start + 1, body, "".join(lines[start:end])))
    return sections
