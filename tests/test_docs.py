"""The manual's examples work as printed."""

import re

import pytest

from testbed.formats.scripts import run_script
from tests.broker.bench import Played
from tests.support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def examples(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("text", examples("yaml"), ids=lambda text: f"{len(text)} characters")
def test_experiments_are_valid_and_all_their_jobs_can_run(load, write, text):
    write("x", "data/a.fa")
    assert not Played(load(text)).abandoned


@pytest.mark.parametrize("text", examples("python"), ids=lambda text: f"{len(text)} characters")
def test_scripts_and_policies_work(load, write, text):
    if "topology" in run_script(write(text, "example.py")):
        experiment = load("topology: example.py\njobs: [{count: 2}]")
    else:
        name = re.search(r"class (\w+)", text)[1]
        experiment = load(
            f"topology: {{sites: {{a: {{workers: 2}}}}}}\njobs: [{{count: 2}}]\nallocator: example.py:{name}"
        )
    assert len(Played(experiment).finished) == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
