"""CleanText against Python's own string functions."""

# ruff: noqa: RUF001

import html
import html.entities
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import ops
from operator_support import assert_gives_everywhere
from support import assert_same

_VISIBLE = ("L", "N", "P", "S")


def _is_settled(character):
    """Whether every version of Unicode in use knows it."""
    return unicodedata.ucd_3_2_0.category(character) != "Cn"


def clean(text, **options):
    return ops.CleanText(None, **options)(text)


@pytest.mark.parametrize("form", ["NFC", "NFKC", None])
def test_each_character_has_pythons_normal_form_and_lower_case(form):
    characters = [
        f"x{character}"
        for character in map(chr, range(min(sys.maxunicode, 0x1FFFF)))
        if unicodedata.category(character)[0] in (*_VISIBLE, "M") and _is_settled(character)
    ]
    operator = ops.CleanText(None, normalize=form, strip_html=False)
    for text, cleaned in zip(characters, operator(np.array(characters, object)), strict=True):
        expected = (unicodedata.normalize(form, text) if form else text).lower().split()
        # A mark that a space carried goes with that space.
        if len(expected) == 1:
            assert cleaned == expected[0], ascii(text)


_WORDS = st.text("aEΣσİßǅЙÅÅ한ᄒか.'", min_size=1, max_size=3).flatmap(
    lambda start: st.text("eΣ\u0301\u0323\u0308\u1161\u11ab\u3099", max_size=4).map(start.__add__)
)


@given(st.lists(st.tuples(_WORDS, st.sampled_from([" ", "\t\r\n", "\xa0", "\u3000 ", ""]))))
def test_runs_of_characters_come_out_as_in_python(words):
    text = "".join(word + space for word, space in words)
    assert clean(text) == " ".join(unicodedata.normalize("NFC", text).lower().split())


@given(st.text("aAbé .'\t", max_size=30), st.integers(0, 3), st.lists(st.text("aBÉ'", max_size=2)))
def test_words_are_judged_without_the_punctuation_around_them(text, shortest, stop_words):
    stops = {word.strip("'").casefold() for word in stop_words} - {""}
    cores = [(word, word.strip(".'").casefold()) for word in text.split()]
    kept = [w for w, core in cores if core not in stops and (shortest < 2 or len(core) >= shortest)]
    options = {"lowercase": False, "stop_words": stop_words, "min_word_length": shortest}
    assert clean(text, **options) == " ".join(kept)


def test_entities_are_pythons():
    names = [f"&{name}" for name in html.entities.html5]
    others = ["&#65", "&#x1F600;", "&#150;", "&#0;", "&#xD800;", "&#" + "9" * 30, "&notit;"]
    for entity in [*names, *others, "&#;", "&#x;", "&", "&amp;lt;", "&nosuch;", "&#-1;"]:
        spelled = html.unescape(f"x{entity}z")
        assert _KEEPS_CASE(f"x{entity}z") == _NO_HTML(spelled), entity


_KEEPS_CASE = ops.CleanText(None, lowercase=False)
_NO_HTML = ops.CleanText(None, lowercase=False, strip_html=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<p>one</p><P>two<br/>three", "one two three"),
        ("un<B>believ</B>able", "unbelievable"),
        ("<a href='x>y' title = \"a > b\">link</a>", "link"),
        ('<a href="never closed>link</a> <i>it</i>', "link it"),
        ("<!DOCTYPE html><?xml v?>a<!-- <b> > -->b<!-->c", "abc"),
        ("a<script>if (1<2) '</p>'</SCRIPT >b<style>p{}</style>c", "a b c"),
        ("the <script> tag runs code", "the tag runs code"),
        ("1 < 2 and 3 > 2, <3", "1 < 2 and 3 > 2, <3"),
        ("<me@example.com> <https://example.com>", "<me@example.com> <https://example.com>"),
        ("cut off <a href", "cut off <a href"),
        ("&lt;b&gt;escaped&lt;/b&gt;", "<b>escaped</b>"),
        ("<> </> <!> <", "<> </> <!> <"),
        ("", ""),
    ],
)
def test_html(text, expected):
    assert clean(text) == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a\0b\u200b\xad\ufeffc\x1b", {}, "abc"),
        ("\x1b[1;32mgreen\x1b[0m\x1b[K \x1b[x", {}, "green [x"),
        ("می\u200cخواهم 👩\u200d👧", {}, "می\u200cخواهم 👩\u200d👧"),
        ("Don't, «stop»—'it' l’été", {"remove": "punctuation"}, "don't stop it l’été"),
        ("a+b ❤\ufe0f 👩\u200d👧 $5", {"remove": ["symbols"]}, "a b 5"),
        ("h2o ٣ ½ x", {"remove": ["digits"]}, "ho x"),
        ("Crème İs हिंदी が 한", {"remove": ["accents"]}, "creme is हिंदी が 한"),
        ("naïve—日本 it’s", {"remove": ["non_ascii"]}, "nave its"),
        ("naïve ﬁ", {"remove": ["non_ascii", "accents"], "normalize": "NFKC"}, "naive fi"),
        ("1,000 Éé#", {"remove_characters": ",é#"}, "1000"),
        ("Éé", {"remove_characters": "é", "lowercase": False}, "É"),
        ("The cat, (the) theme", {"stop_words": {"THE"}, "lowercase": False}, "cat, theme"),
        ("DASS don’t go", {"stop_words": ["daß", "don't", "", "..."]}, "go"),
        ("Été chaud", {"stop_words": ["été\n"], "remove": ["accents"]}, "chaud"),
        ("a of, the — été q\u0301q\u0301 🇫🇷🇩🇪", {"min_word_length": 3}, "the été"),
        ("\n a \r\n\n b<p>c d\n", {"keep_newlines": True}, "a\nb\nc d"),
        ("one a\ntwo", {"keep_newlines": True, "min_word_length": 2}, "one\ntwo"),
        ("\u1100\u1161\u11a7", {}, "\uac00\u11a7"),
        ("<b>&amp;", {"strip_html": False}, "<b>&amp;"),
        ("Ⱥİ" * 100, {}, "ⱥi\u0307" * 100),
    ],
)
def test_options(text, options, expected):
    assert clean(text, **options) == expected


@pytest.mark.parametrize(
    "piece", ["<a ", "<a x='", '<a x="<', "<!--", "<script>", "<style></", "&a", "\u0301\u0323"]
)
def test_hostile_text_takes_linear_time(piece):
    """In quadratic time each of these would run for many minutes."""
    assert clean("x" + piece * 500_000 + ">end").endswith("end")


def test_it_runs_anywhere_and_keeps_types():
    operator = ops.CleanText(["a", "b"], to=["a", "c"], stop_words=["x"], min_word_length=1)
    elements = [{"a": f"<i>É</i> X {n}", "b": "Ü\t".encode() * n} for n in range(5)]
    expected = [
        element | {"a": f"é {n}", "c": " ".join("ü" * n).encode()}
        for n, element in enumerate(elements)
    ]
    assert_gives_everywhere([operator], elements, expected)
    assert_same(clean(np.array([["A ", "B"]])), np.array([["a", "b"]]))


def test_bad_input_is_refused():
    with pytest.raises(headrace.DataError, match=r"field 'a'.*not UTF-8"):
        ops.CleanText("a")({"a": b"caf\xe9"})
    with pytest.raises(TypeError, match="expected text"):
        clean(3)


@pytest.mark.parametrize(
    "options",
    [
        {"stop_words": "english"},
        {"stop_words": ["of the"]},
        {"stop_words": [1]},
        {"remove": "#@"},
        {"normalize": "NFD"},
        {"min_word_length": -1},
    ],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options)).rstrip("s")[:4]):
        ops.CleanText("text", **options)
