"""Keep cases' own text and personal details out of what a model writes. Short typical phrases may stay."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ..core.text import WORD, words

GAP = "[...]"
WHOLE_CASE_WORDS, COPIED_WORDS = 8, 14
_CONTACT = re.compile(
    r"[A-Za-z0-9.+_-]+@[A-Za-z0-9.-]*[A-Za-z0-9]|(?<!\w)@[A-Za-z_]\w{2,}|https?://[!-~]*[A-Za-z0-9/]"
    r"|(?<!\d)\+?\d(?:[ ()-]{0,2}\d){6,}"
)
_NAME = re.compile(r"(?=\b([^\W\d_]\w+ [^\W\d_]\w+)\b)")


class Scrubber:
    """What the rules say themselves is free to use."""

    def __init__(self, texts: Iterable[str], rules: str) -> None:
        self._texts, self._rules = list(texts), rules.casefold()
        self._allowed = f" {' '.join(words(rules))} "

    def __call__(self, written: Sequence[str]) -> list[str]:
        """`written`, with each copy and detail replaced by `GAP`."""
        together = "\n".join(written)
        patterns = sorted({*self._details(together), *self._copies(together)}, key=lambda p: (-len(p), p))
        found = re.compile("|".join(patterns), re.I) if patterns else None
        return [found.sub(GAP, text) if found else text for text in written]

    def _details(self, written: str) -> Iterable[str]:
        """Any contact detail or long number; and two capitalised words that one case alone has, as a name is."""
        contacts = [found for found in _CONTACT.findall(written) if found.casefold() not in self._rules]
        names = {name for name in _NAME.findall(written) if all(word[0].isupper() for word in name.split())}
        names = {name for name in names if name.casefold() not in self._rules}
        holders = Counter(name for text in self._texts for name in names if name in text and _has_word(text, name))
        return map(re.escape, [*contacts, *(name for name, number in holders.items() if number == 1)])

    def _copies(self, written: str) -> Iterable[str]:
        own = words(written)
        starts = {tuple(own[start : start + WHOLE_CASE_WORDS]) for start in range(len(own))}
        joined = f" {' '.join(own)} "
        for text in self._texts:
            case = words(text)
            for start in range(len(case) - WHOLE_CASE_WORDS + 1):
                if tuple(case[start : start + WHOLE_CASE_WORDS]) in starts:
                    end = start + WHOLE_CASE_WORDS
                    while end < len(case) and f" {' '.join(case[start : end + 1])} " in joined:
                        end += 1
                    run = case[start:end]
                    enough = WHOLE_CASE_WORDS if len(run) == len(case) else COPIED_WORDS
                    if _length(run) >= enough and f" {' '.join(run)} " not in self._allowed:
                        yield r"\W*".join(map(re.escape, run))


def _has_word(text: str, name: str) -> bool:
    return bool(re.search(rf"\b{re.escape(name)}\b", text))


def _length(run: Sequence[str]) -> float:
    """In words. Where a script has no spaces, a word is about two characters."""
    return sum(0.5 if len(WORD.findall(word * 2)) == 2 else 1 for word in run)
