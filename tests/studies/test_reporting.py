"""Writing a study's tables with and without drawing its report."""

import pytest

from tests.support import cli

pytestmark = pytest.mark.slow


def test_leaving_the_report_out_changes_no_other_file_and_no_finding(tmp_path):
    def run(name, draw_report):
        flags = ["--engine", "simulate", "--metric", "mean_response_s", "--out", tmp_path / name]
        printed = cli("run", "demo", *flags, draw_report=draw_report).stdout
        files = (path for path in (tmp_path / name).rglob("*") if path.is_file())
        return printed, {str(path.relative_to(tmp_path / name)): path.read_bytes() for path in files}

    printed_with, files_with = run("with", draw_report=True)
    printed_without, files_without = run("without", draw_report=False)
    assert printed_with == f"{printed_without}\nReport: {tmp_path}/with/report.html\n"
    drawn = {name for name in files_with if name == "report.html" or name.startswith("figures/")}
    assert len(drawn) > 1
    assert files_without == {name: content for name, content in files_with.items() if name not in drawn}
