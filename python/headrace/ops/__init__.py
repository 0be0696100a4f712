"""Operators: transforms that the engine runs natively, on all cores.

Each is also a plain function of one element. `field` is a key, a list of keys, or None for the
element itself; `to` stores the results under other keys. All other fields pass through.
"""

from headrace.ops._clean_text import CleanText
from headrace.ops._record import Feature, ParseExample, ParseSequenceExample, Rename, Select
from headrace.ops._tensor import Cast, DecodeRaw, OneHot, PadOrTrim, Reshape, Scale

__all__ = [
    "Cast",
    "CleanText",
    "DecodeRaw",
    "Feature",
    "OneHot",
    "PadOrTrim",
    "ParseExample",
    "ParseSequenceExample",
    "Rename",
    "Reshape",
    "Scale",
    "Select",
]
