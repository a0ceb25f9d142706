"""HTCondor submit files as jobs: real commands, whose files cross the network from the broker's site and back."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed.formats.files.user_files import note_use
from testbed.formats.jobs.names import dataset_name
from testbed.formats.jobs.submit_language import Queued, SubmitFile
from testbed.model.errors import InputError, counted
from testbed.model.file.ads import JobAd, check_ad, check_expression, literal
from testbed.model.file.jobs import ReadEntry
from testbed.model.resolved.commands import quoted
from testbed.model.resolved.datasets import DatasetContents, Listing
from testbed.model.resolved.jobs import Command
from testbed.model.resolved.workload.job_list import JobList, ListedJob

_UNIVERSES = ("vanilla", "docker", "container")
_NO = ("false", "no", "f", "0")
_MOST_NAMED = 5


def read_submit(path: Path, first: int | None = None) -> JobList:
    return _Reader(SubmitFile(path)).job_list(first)


class _Reader:
    """A reader that turns the queued jobs of one submit file into commands, with their inputs and ads."""

    def __init__(self, file: SubmitFile) -> None:
        self._file = file
        self._dataset = dataset_name(file.path)
        self._folders: dict[Path, int] = {}
        self._gathered: dict[str, Path] = {}
        self._ads: dict[object, JobAd] = {}
        self._missing: dict[str, None] = {}
        self._urls: dict[str, None] = {}
        self._remarks: dict[str, None] = {}

    def job_list(self, first: int | None) -> JobList:
        file = self._file
        jobs = tuple(map(self._job, file.jobs[:first]))
        unused = [setting.key for name, setting in file.settings.items() if name not in file.used]
        lists = {
            "these are not supported, and have no effect": unused,
            "these macros are not defined, and are taken as empty": _some(file.undefined),
            "URLs are not fetched, so their time is not counted": _some(self._urls),
            "these files are missing, so the jobs that need them fail unless compute: replaces their command": _some(
                self._missing
            ),
        }
        notes = [*(f"{remark}: {', '.join(names)}" for remark, names in lists.items() if names), *self._remarks]
        sizes = {name: path.stat().st_size for name, path in self._gathered.items()}
        listing = Listing(file.path.parent, sizes, {}, frozenset(), self._gathered)
        datasets = {self._dataset: DatasetContents(sizes, listing)} if sizes else {}
        return JobList(jobs, 0, tuple(f"{file.path.name}: {note}" for note in notes), datasets)

    @contextmanager
    def _reading(self, job: Queued, *keys: str) -> Iterator[str | None]:
        """Yield the value of the first key that is set, and blame a ValueError raised inside on that key's line."""
        try:
            yield self._file.value(job, *keys)
        except ValueError as error:
            setting = next((job.settings[key] for key in keys if key in job.settings), None)
            raise InputError(str(error), setting.key if setting else keys[0], place=(setting or job).place) from None

    def _job(self, job: Queued) -> ListedJob:
        with self._reading(job, "universe") as universe:
            if (universe := (universe or "vanilla").lower()) not in _UNIVERSES:
                raise ValueError(f"the {universe} universe is not supported; use vanilla")
            if universe != "vanilla":
                self._remarks[f"the {universe} universe is not supported, so programs run outside any container"] = None
        with self._reading(job, "request_cpus", "requestcpus") as cpus:
            if not re.fullmatch(r"[1-9][0-9]{0,5}", cpus or "1"):
                raise ValueError("only a plain number of CPUs is supported")
        command, reads = self._command(job)
        return ListedJob(
            submit_s=0.0,
            run_s=0.0,
            cpus=int(cpus or 1),
            estimate_s=None,
            reads=reads,
            command=command,
            ad=self._ad(job),
        )

    def _ad(self, job: Queued) -> JobAd:
        attributes, expressions = {"cmd": literal(self._file.value(job, "executable") or "")}, []
        for key in ("requirements", "rank", *(key for key in job.settings if key.startswith("+"))):
            with self._reading(job, key) as text:
                if key.startswith("+"):
                    check_ad({key[1:]: {"expr": text or "undefined"}})
                    attributes[key[1:]] = text or "undefined"
                else:
                    expressions.append(text and check_expression(text))
        return self._ads.setdefault(
            (*attributes.items(), *expressions), JobAd(attributes, expressions[0], expressions[1])
        )

    def _command(self, job: Queued) -> tuple[Command, tuple[ReadEntry, ...]]:
        value, here = self._file.value, self._file.path.parent.absolute()
        with self._reading(job, "executable") as executable:
            if executable is None:
                raise ValueError("this is required; name the program")
        with self._reading(job, "arguments", "args") as text:
            words = _words(text or "", None)
        with self._reading(job, "environment", "env") as text:
            env = _environment(text or "")
        folder, stdin = here / (value(job, "initialdir", "initial_dir") or "."), value(job, "input")
        value(job, "getenv", "when_to_transfer_output")  # Jobs always get the environment, and send at their end.
        if (value(job, "should_transfer_files") or "yes").lower() in _NO:
            return Command(_shell_text([str(here / executable), *words], stdin), str(folder), env), ()
        inputs = [stdin] if stdin else []
        with self._reading(job, "transfer_input_files") as text:
            listed = _listed(text)
            self._urls |= dict.fromkeys(name for name in listed if "://" in name)
            paths = [folder / name for name in (*inputs, *listed) if "://" not in name]
            if folders := [path for path in paths if path.is_dir()]:
                raise ValueError(f"sending a folder is not supported; list the files of {folders[0].name}")
        if (value(job, "transfer_executable") or "true").lower() not in _NO:
            paths.insert(0, here / executable)
            executable = f"./{Path(executable).name}"
        template = _shell_text([executable, *words], Path(stdin).name if stdin else None)
        if missing := [os.path.relpath(path, here) for path in paths if not path.is_file()]:
            self._missing |= dict.fromkeys(missing)
            template = f"echo {quoted(missing[0])} is missing >&2; exit 127"
        outputs = value(job, "transfer_output_files")
        reads = tuple(ReadEntry(file=self._gather(path)) for path in dict.fromkeys(paths) if path.is_file())
        return Command(template, "/", env, sandbox=True, outputs=None if outputs is None else _listed(outputs)), reads

    def _gather(self, path: Path) -> str:
        """Add a file to the dataset and return its name there. Each folder that files come from has a number."""
        name = f"{self._folders.setdefault(path.parent.resolve(), len(self._folders))}/{path.name}"
        self._gathered[name] = path
        note_use(path)
        return f"{self._dataset}/{name}"


def _shell_text(words: list[str], stdin: str | None) -> str:
    text = " ".join(map(quoted, words))
    if stdin is not None:
        text += f" <{quoted(stdin)}"
    return text


def _some(names: dict[str, None]) -> list[str]:
    """Return the first few names, and a count of the rest."""
    shown = list(names)[:_MOST_NAMED]
    if len(names) > _MOST_NAMED:
        shown.append(counted(len(names) - _MOST_NAMED, "other"))
    return shown


def _listed(text: str | None) -> tuple[str, ...]:
    return tuple(name for part in (text or "").strip('"').split(",") if (name := part.strip()))


def _words(text: str, separator: str | None) -> list[str]:
    """Split `arguments` or `environment` into words, by HTCondor's old syntax or its new, double-quoted syntax.

    In double quotes, words are split at spaces outside single quotes, and a doubled quote stands for itself.
    """
    if not text.startswith('"'):
        return [word.replace('\\"', '"') for part in text.split(separator) if (word := part.strip())]
    inner = text[1:-1]
    if len(text) < 2 or not text.endswith('"') or '"' in inner.replace('""', "") or inner.count("'") % 2:
        raise ValueError("a quote is not closed; inside quotes, write a quote twice")
    return [
        re.sub(r"'((?:[^']|'')*)'", lambda part: part[1].replace("''", "'"), word).replace('""', '"')
        for word in re.findall(r"(?:'[^']*'|[^\s'])+", inner)
    ]


def _environment(text: str) -> dict[str, str]:
    pairs = [word.partition("=") for word in _words(text, ";")]
    if wrong := [name for name, equals, _ in pairs if not (name and equals) or name.startswith("TESTBED_")]:
        raise ValueError(f"{shlex.quote(wrong[0])} is not NAME=VALUE, or begins with TESTBED_")
    return {name: value for name, _, value in pairs}
