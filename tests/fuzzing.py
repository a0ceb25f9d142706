"""Seeded mutations of good inputs, and the guard under which each mutant is tried."""

import os
import re
import signal
from contextlib import contextmanager, suppress

from testbed.model.errors import InputError

ROUNDS = int(os.environ.get("TESTBED_FUZZ_ROUNDS", "0"))
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")
_WORD = re.compile(r"\w+")
_NUMBERS = ["0", "-1", "0.5", "1e-300", "1e300", "1e999", "9" * 12, "9" * 25, "9" * 400, "9" * 5000, "nan", "inf"]
_NUMBERS += ["\N{SUPERSCRIPT TWO}", "\N{ARABIC-INDIC DIGIT THREE}", "1_0", "0x1", "1,5", "", "99"]
_SCRAPS = [*"\0\r\n\t\"'\\,;:|#$%&*?=()[]{}<>/. -", "$(", "$$(", "!!set ", "? ", "\N{LINE SEPARATOR}", "x" * 300]
_SCRAPS += ["\udcff", r"\ud800", r"\u0000", "~", "..", "null", "[]", "{}", "true", "<<: ", "!!binary ", "!!int "]
_VALUES = [None, True, 0, -1, 1.5, 1e-300, 1e300, 10**30, "", "other", "a>b", "1 s", [], [[]], [1], {}, {"other": 1}]


def mutated_text(text, rng):
    """Return the bytes of the text after one or two slips, such as a person or a broken program might make."""
    for _ in range(rng.choice([1, 1, 2])):
        text = rng.choice([_change_number, _change_number, _change_word, _insert_scrap, _cut, _change_line])(text, rng)
    return text.encode(errors="surrogateescape")


def _replace_match(pattern, text, replacement, rng):
    if not (matches := list(pattern.finditer(text))):
        return text
    start, end = rng.choice(matches).span()
    return text[:start] + replacement + text[end:]


def _change_number(text, rng):
    return _replace_match(_NUMBER, text, rng.choice(_NUMBERS), rng)


def _change_word(text, rng):
    return _replace_match(_WORD, text, rng.choice(rng.choice([_WORD.findall(text) or [""], _SCRAPS])), rng)


def _insert_scrap(text, rng):
    place = rng.randint(0, len(text))
    return text[:place] + rng.choice(_SCRAPS) + text[place:]


def _cut(text, rng):
    place = rng.randint(0, len(text))
    return text[:place] + text[place + rng.choice([1, 10, len(text)]) :]


def _change_line(text, rng):
    lines = text.splitlines(keepends=True) or [""]
    line = lines.pop(rng.randrange(len(lines)))
    for _ in range(rng.randint(0, 2)):
        lines.insert(rng.randint(0, len(lines)), line)
    return "".join(lines)


def places_in(document):
    """Yield each value of a JSON document as its container and its key there."""
    for key in list(document) if isinstance(document, dict) else range(len(document)):
        yield document, key
        if isinstance(document[key], dict | list):
            yield from places_in(document[key])


def mutate_document(document, rng):
    """Remove one value of a JSON document, rename its key, or replace it with one of another kind."""
    container, key = rng.choice(list(places_in(document)))
    chance = rng.random()
    if chance < 0.15:
        del container[key]
    elif chance < 0.25 and isinstance(container, dict):
        container["other"] = container.pop(key)
    else:
        container[key] = rng.choice(_VALUES)


class Hang(BaseException):
    """The sign that an input took too much CPU time. It is no Exception, so that no handler swallows it."""


@contextmanager
def result_or_input_error(limit_s=10):
    """Let an InputError pass, and raise Hang after this much CPU time. Any other exception fails the test."""

    def interrupt(_number, _frame):
        raise Hang

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, limit_s)
    try:
        with suppress(InputError):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
