"""Directory access control lists, as Chirp has them: lines of `subject rights`. No I/O."""

import re
from dataclasses import dataclass

READ, WRITE, LIST, DELETE, PUT, ADMIN, EXECUTE = _ORDER = "rwldpax"
_RESERVE = re.compile(r"v(?:\(([a-z]*)\))?")


@dataclass(frozen=True)
class Rights:
    """What a subject may do in a directory.

    With `reserve`, the subject may make a directory in which it alone has rights, namely the rights in `reserve`.
    """

    letters: frozenset[str] = frozenset()
    reserve: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, text: str) -> "Rights":
        """Read rights from text. Unknown letters are skipped, as in cctools, so `-` and `.` mean no rights."""
        reserving = _RESERVE.search(text)
        reserve = (reserving[1] or "rwlda") if reserving else ""
        return cls(frozenset(_RESERVE.sub("", text)) & set(_ORDER), frozenset(reserve) & set(_ORDER))

    def __str__(self) -> str:
        letters, reserve = (
            "".join(letter for letter in _ORDER if letter in held) for held in (self.letters, self.reserve)
        )
        if reserve:
            return f"{letters}v({reserve})"
        return letters or "n"

    def __bool__(self) -> bool:
        return bool(self.letters or self.reserve)

    def __or__(self, other: "Rights") -> "Rights":
        return Rights(self.letters | other.letters, self.reserve | other.reserve)

    def __contains__(self, letter: str) -> bool:
        return letter in self.letters or (letter == PUT and WRITE in self.letters)


ALL = Rights.parse("rwldax")
Acl = dict[str, Rights]


def parse(text: str) -> Acl:
    lines = (line.split() for line in text.splitlines())
    return {words[0]: Rights.parse(words[1]) for words in lines if len(words) == 2}


def lines(acl: Acl) -> list[str]:
    return [f"{subject} {rights}" for subject, rights in acl.items() if rights]


def rights_of(subject: str, acl: Acl) -> Rights:
    held = Rights()
    for pattern, rights in acl.items():
        if _matches(subject, pattern):
            held |= rights
    return held


def _matches(subject: str, pattern: str) -> bool:
    """Match a subject to a pattern in which `*` is any text. Nothing else is special: addresses may hold brackets."""
    first, *rest = pattern.split("*")
    if not rest or not subject.startswith(first):
        return subject == pattern
    position = len(first)
    for part in rest[:-1]:
        if (found := subject.find(part, position)) < 0:
            return False
        position = found + len(part)
    return subject[position:].endswith(rest[-1])
