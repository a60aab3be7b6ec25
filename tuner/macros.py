"""Which defines a program can read. Without the rest, configurations may share one build."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

_WORD = re.compile(r"[A-Za-z_]\w*")


def readable(defines: Mapping[str, object], texts: Iterable[str]) -> set[str]:
    """The defines that these texts name, directly or through another define.

    It errs towards too many: a name in a comment or a dead branch counts, and where `##` pastes
    tokens, so does a name that begins with any word in sight.
    """
    words: set[str] = set()
    found: set[str] = set()
    unread = list(texts)
    while unread:
        words.update(*map(_words, unread))
        pasting = "##" in words
        named = [name for name in defines if name not in found and _spelled(name, words, pasting)]
        found.update(named)
        unread = [str(defines[name]) for name in named]
    return found


def _spelled(name: str, words: set[str], pasting: bool) -> bool:
    return name in words or (pasting and any(name[:end] in words for end in range(1, len(name))))


@lru_cache(maxsize=256)
def _words(text: str) -> frozenset[str]:
    text = re.sub(r"\\\r?\n", "", text)
    return frozenset(_WORD.findall(text) + ["##"] * ("##" in text))
