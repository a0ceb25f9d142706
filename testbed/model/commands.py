"""Fills `{file}`, `{name}` and `{index}` into a shell command, so that each value stays one word of text."""

import re
import shlex
from collections.abc import Mapping

# `${name}` is the shell's own.
_PLACEHOLDER = r"(?<!\$)\{(file|name|index)\}"
_TOKEN = re.compile(rf"""{_PLACEHOLDER}|\$\(|[\\'"()]""")


def placeholders(template: str) -> set[str]:
    return set(re.findall(_PLACEHOLDER, template))


def fill(template: str, values: Mapping[str, str]) -> str:
    """A placeholder inside the user's own quotes closes them, stands quoted, and opens them again."""
    open_marks = [""]
    escaped_at = -1

    def replace(token: re.Match[str]) -> str:
        nonlocal escaped_at
        mark, inside = token[0], open_marks[-1]
        if token.start() == escaped_at:
            return mark
        if token[1]:
            quote = inside if inside in ("'", '"') else ""
            word = shlex.quote(values[token[1]])
            return word if word == values[token[1]] else quote + word + quote
        if mark == {"(": ")"}.get(inside, inside):
            open_marks.pop()
        elif inside != "'" and mark == "\\":
            escaped_at = token.end()
        elif inside != "'" and (mark == "$(" or (inside != '"' and mark != ")")):
            open_marks.append(mark[-1])
        return mark

    return _TOKEN.sub(replace, template)
