"""Match labels and column names however they were typed."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """The form in which two spellings of one name are equal: case, spacing, a full stop and `1.0` for `1` aside."""
    name = unicodedata.normalize("NFKC", name).casefold()
    name = re.sub(r"[\u200b-\u200d\ufeff]", "", name).strip()
    name = re.sub(r"(?<=\w)[.\u3002]$", "", name)
    name = re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)
    return re.sub(r"(?<=[^\s_-])[\s_-]+(?=[^\s_-])", " ", name)


def heading_names(heading: str) -> list[str]:
    """The labels that a heading may name: `2. **Spam**: unwanted adverts` names `Spam`."""
    plain = re.sub(r"[`*]", "", heading).strip()
    unnumbered = re.sub(r"^(?:\d+[.)]|\d+(?:\.\d+)+\.?)\s+", "", plain)
    return [heading, plain, unnumbered, re.split(r"\s*[:\uff1a(]|\s+[-\u2013\u2014]\s", unnumbered)[0]]
