"""The operator that cleans text."""

import dataclasses
import functools
import operator
from collections.abc import Collection
from typing import Any, Literal

from headrace.ops._operator import FieldOperator, freeze

_KINDS = ("accents", "digits", "non_ascii", "punctuation", "symbols")


@functools.cache
def _entities() -> dict[str, str]:
    import html.entities

    # Browsers read these numbers as Windows-1252.
    numbered = {f"#{code}": html.unescape(f"&#{code};") for code in range(0x80, 0xA0)}
    return html.entities.html5 | numbered


def _sorted_strings(name: str, strings: Collection[str]) -> tuple[str, ...]:
    distinct = set(strings)
    if not all(isinstance(string, str) for string in distinct):
        raise TypeError(f"`{name}` must hold strings, not {strings!r}")
    return tuple(sorted(distinct))


@dataclasses.dataclass(frozen=True, kw_only=True)
class CleanText(FieldOperator):
    """Cleans str or UTF-8 bytes. Control characters always go, and white space becomes one space.

    Attributes:
        strip_html: Drops tags, comments, scripts and styles, and spells out entities.
        normalize: The Unicode normal form, or None.
        lowercase: As `str.lower`.
        remove: Any of "punctuation", "symbols", "digits", "accents" and "non_ascii".
        remove_characters: Further characters to delete.
        stop_words: Words to drop, whatever their case and the punctuation around them.
        min_word_length: Shorter words are dropped.
        keep_newlines: White space that holds a line break becomes one newline instead.
    """

    strip_html: bool = True
    normalize: Literal["NFC", "NFKC"] | None = "NFC"
    lowercase: bool = True
    remove: Collection[str] = ()
    remove_characters: str = ""
    stop_words: Collection[str] = ()
    min_word_length: int = 1
    keep_newlines: bool = False

    def _normalize(self) -> None:
        super()._normalize()
        if isinstance(self.stop_words, str):
            raise TypeError(f"`stop_words` must be a list of words, not {self.stop_words!r}")
        kinds = [self.remove] if isinstance(self.remove, str) else self.remove
        freeze(
            self,
            remove=_sorted_strings("remove", kinds),
            remove_characters="".join(_sorted_strings("remove_characters", self.remove_characters)),
            stop_words=_sorted_strings("stop_words", self.stop_words),
            min_word_length=operator.index(self.min_word_length),
        )
        if self.normalize not in ("NFC", "NFKC", None):
            raise ValueError(f"`normalize` must be 'NFC', 'NFKC' or None, not {self.normalize!r}")
        if unknown := [kind for kind in self.remove if kind not in _KINDS]:
            raise ValueError(
                f"`remove` takes any of {_KINDS}, not {unknown[0]!r}; "
                "single characters go in `remove_characters`"
            )
        if phrases := [word for word in self.stop_words if len(word.split()) > 1]:
            raise ValueError(f"A stop word must be one word, not {phrases[0]!r}")
        if self.min_word_length < 0:
            raise ValueError(f"`min_word_length` cannot be negative: {self.min_word_length}")

    def _arguments(self) -> dict[str, Any]:
        return {
            "entities": _entities() if self.strip_html else None,
            "normalize": self.normalize,
            "lowercase": bool(self.lowercase),
            "remove": self.remove,
            "remove_characters": [ord(character) for character in self._unwanted()],
            "stop_words": self.stop_words,
            "min_word_length": self.min_word_length,
            "keep_newlines": bool(self.keep_newlines),
        }

    def _unwanted(self) -> set[str]:
        """A capital would otherwise bring an unwanted small letter back."""
        capitals = {character.upper() for character in self.remove_characters if self.lowercase}
        return set(self.remove_characters) | {capital for capital in capitals if len(capital) == 1}
