"""The evaluation of ClassAd expressions between one job and one machine, with HTCondor's library."""

import re
from collections.abc import Iterable
from typing import Any

import classad2

from testbed.model.file.ads import KEYWORDS, NEAREST_STORAGE, TOKEN, names_in

# An ad's attributes: each name with the text of its expression.
Pairs = tuple[tuple[str, str], ...]


def names_in_all(texts: Iterable[str]) -> set[str]:
    return set().union(*map(names_in, texts))


class Match:
    """A job's ad paired with a machine's ad. The machine's ad holds a copy of its storage ad."""

    def __init__(self, job: Pairs, machine: Pairs, storage: Pairs | None) -> None:
        self._texts = [text for _, text in (*job, *machine, *(storage or ()))]
        self._job_names = {name for name, _ in job}
        self._machine_names = {name for name, _ in machine} | {NEAREST_STORAGE}
        self._job_ad, self._machine_ad = _ad(job, self._job_names), _ad(machine, self._machine_names)
        self._storage = storage

    def value(self, text: str, *, for_job: bool = False) -> Any:
        """Evaluate an expression as the machine's own or, with `for_job`, as the job's own."""
        if self._storage is not None:
            # The library would look for a name that the nested ad lacks in the machine's, and match falsely.
            attributes = dict.fromkeys(names_in_all([text, *self._texts]), "undefined") | dict(self._storage)
            self._machine_ad[NEAREST_STORAGE] = _ad(attributes.items(), set(attributes))
        if for_job:
            names, own_ad, other_ad = self._job_names, self._job_ad, self._machine_ad
        else:
            names, own_ad, other_ad = self._machine_names, self._machine_ad, self._job_ad
        expression = classad2.ExprTree(_scoped(text, names))
        return expression.simplify(own_ad, other_ad).eval()

    def holds(self, text: str | None, *, for_job: bool = False) -> bool:
        """Return whether a requirement is true. A missing requirement is true; an undefined one is not."""
        value = True if text is None else self.value(text, for_job=for_job)
        return isinstance(value, int | float) and not isinstance(value, classad2.Value) and bool(value)


def _ad(pairs: Iterable[tuple[str, str]], own: set[str]) -> Any:
    ad = classad2.ClassAd()
    for name, text in pairs:
        ad[name] = classad2.ExprTree(_scoped(text, own))
    return ad


def _scoped(text: str, own: set[str]) -> str:
    """Send the names that are not the ad's own to the other party, which the library does only inside HTCondor."""
    defined = {token["name"].lower() for token in TOKEN.finditer(text) if (token["after"] or "").endswith("=")}

    def scope(token: re.Match[str]) -> str:
        name = (token["name"] or "").strip("'").lower()
        stays = not name or token["dot"] or token["after"] or name in own or name in KEYWORDS or name in defined
        return token[0] if stays else f"TARGET.{token[0]}"

    return TOKEN.sub(scope, text)
