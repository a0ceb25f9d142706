"""Jobs' shell commands: filling in `{file}`, `{name}`, `{index}` and `$$()`, and running in a sandbox folder."""

import re
import shlex
from collections.abc import Mapping, Sequence

# `${name}` is the shell's own.
_PLACEHOLDER = r"(?<!\$)\{(file|name|index)\}"
_MACRO = r"\$\$\((\[.*?\]|[^()]*)\)"
_TOKEN = re.compile(rf"""{_PLACEHOLDER}|{_MACRO}|\$\(|[\\'"()]""")


def placeholders(template: str) -> set[str]:
    return set(re.findall(_PLACEHOLDER, template))


def macros_in(text: str) -> list[str]:
    return re.findall(_MACRO, text)


def split_macro(macro: str) -> tuple[str, str | None]:
    """Return the expression and the default of `NAME`, `NAME:DEFAULT` or `[EXPRESSION]`."""
    if macro.startswith("["):
        return macro[1:-1], None
    name, colon, default = macro.partition(":")
    return name, default if colon else None


def expand_macros(text: str, macros: Mapping[str, str]) -> str:
    """Replace each `$$()` with its value, unquoted. This is for text that no shell will read."""
    return re.sub(_MACRO, lambda macro: macros[macro[1]], text)


def fill(template: str, values: Mapping[str, str], macros: Mapping[str, str] | None = None) -> str:
    """Return the command with its placeholders and macros filled in, so that each value stays one word of text.

    Inside the user's own quotes, the quotes are closed before the quoted value and opened again after it.
    """
    open_marks = [""]  # The quotes and brackets that are open, innermost last.
    escaped_at = -1

    def replace(token: re.Match[str]) -> str:
        nonlocal escaped_at
        mark, inside = token[0], open_marks[-1]
        if token.start() == escaped_at:
            return mark
        if token[1] or token[2] is not None:
            value = values[token[1]] if token[1] else (macros or {})[token[2]]
            quote = inside if inside in ("'", '"') else ""
            word = shlex.quote(value)
            return word if word == value else quote + word + quote
        closing_mark = ")" if inside == "(" else inside
        if mark == closing_mark:
            open_marks.pop()
        elif inside != "'" and mark == "\\":
            escaped_at = token.end()
        elif inside != "'" and (mark == "$(" or (inside != '"' and mark != ")")):
            open_marks.append(mark[-1])
        return mark

    return _TOKEN.sub(replace, template)


def quoted(word: str) -> str:
    """Return `word` quoted as one word of a template, in which only `$$()` is still filled in."""
    parts = re.split(rf"(?=\$\$\()({_MACRO})", word)
    plain = [re.sub(r"\{(?=file|name|index)", "{''", shlex.quote(part)) if part else "" for part in parts[::3]]
    return "".join(text + macro for text, macro in zip(plain, [*parts[1::3], ""], strict=True)) or "''"


def in_sandbox(command: str, folder: str, inputs: Sequence[str], outputs: Sequence[str] | None) -> str:
    """Return a shell command that runs `command` in a new folder.

    The inputs are fetched first. Afterwards the `outputs` are sent back, or all new files if `outputs` is None.
    """
    fetch = f"cp -- {shlex.join(inputs)} . || exit; chmod -R u+rwx .; " if inputs else ""
    if outputs:
        send = f'cp -r -- {shlex.join(outputs)} "$TESTBED_OUT"'
    elif outputs == ():
        send = "true"
    else:  # The inputs are dated 1970 below, so any later file is new.
        send = 'find . -maxdepth 1 -type f -newermt @1 -exec cp -t "$TESTBED_OUT" -- {} +'
    place = shlex.quote(folder)
    return (
        f"mkdir -p {place} && cd {place} || exit; {fetch}find . -type f -exec touch -d @0 {{}} +; "
        f"({command}); status=$?; {send} || status=1; cd /; rm -rf {place}; exit $status"
    )
