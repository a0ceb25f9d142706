"""The metric and the baseline of a report, saved in report.json so that they need not be named again."""

from pathlib import Path

import msgspec

from testbed.model.errors import InputError
from testbed.results.log.files import replacing

_FILE = "report.json"


class ReportOptions(msgspec.Struct, frozen=True):
    """The `--metric` and the `--baseline` that the user chose for a report. None means no choice."""

    metric: str | None = None
    baseline: str | None = None

    def or_saved_in(self, folder: Path) -> "ReportOptions":
        """Return these options, with any that are missing taken from the folder's last report."""
        try:
            saved = msgspec.json.decode((folder / _FILE).read_bytes(), type=ReportOptions)
        except (FileNotFoundError, NotADirectoryError):
            return self
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"cannot be read: {error}; remove it", place=str(folder / _FILE)) from None
        return ReportOptions(self.metric or saved.metric, self.baseline or saved.baseline)

    def save_in(self, folder: Path) -> None:
        if self != ReportOptions():
            with replacing(folder / _FILE) as draft:
                draft.write_bytes(msgspec.json.encode(self) + b"\n")
