"""The terminal: plain text out, and errors as a message and an exit status."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table

from testbed.model.errors import Error, InputError

JOB_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def console(*, stderr: bool = False) -> Console:
    # No markup, so that users' names stay text; and a pipe gets whole lines.
    at_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=None if at_terminal else 10_000)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: Sequence[int] = (0,)) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for number, column in enumerate(columns):
        table.add_column(column, justify="left" if number in text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console().print(table)


@contextmanager
def flag(name: str, value: object) -> Iterator[None]:
    """Blame a ValueError raised inside on this flag."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error), place=f"{name} {value}") from None


@contextmanager
def exit_statuses() -> Iterator[None]:
    try:
        yield
    except Error as error:
        print(f"testbed: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        print("testbed: interrupted", file=sys.stderr)
        sys.exit(INTERRUPTED)
