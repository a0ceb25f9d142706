"""Opens a page in headless Chromium, over its DevTools pipe, and says what happened."""

import base64
import itertools
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

_QUIET = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
)
# What A4 leaves between the usual margins.
_PRINTED_WIDTH_PX = 717


@dataclass
class Visit:
    """The record of opening one page.

    `requests` lists what was fetched besides the page and its own data. `overflow_px` is the width that print would cut
    off.
    """

    complaints: list[str] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)
    figures: int = 0
    overflow_px: int = 0
    pdf: bytes = b""
    png: bytes = b""


class _Tab:
    """A Chromium tab, driven by the DevTools protocol. `events` keeps every message that the browser has sent."""

    def __init__(self, commands: IO[bytes], answers: IO[bytes]) -> None:
        self._commands, self._answers, self._numbers, self._unread = commands, answers, itertools.count(1), b""
        self.events: list[dict[str, Any]] = []
        self._session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", targetId=target["targetId"], flatten=True)

    def call(self, method: str, **parameters: object) -> Any:
        number = next(self._numbers)
        self._commands.write(
            json.dumps({"id": number, "method": method, "params": parameters, **self._session}).encode() + b"\0"
        )
        self._commands.flush()
        while (message := self.receive()).get("id") != number:
            pass
        return message["result"]

    def receive(self) -> Any:
        while b"\0" not in self._unread:
            if not (data := os.read(self._answers.fileno(), 1 << 22)):
                raise EOFError("Chromium has ended")
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        self.events.append(message)
        return message

    def value_of(self, expression: str) -> Any:
        return self.call("Runtime.evaluate", expression=expression)["result"]["value"]


def open_in_chromium(page: Path, vision: str = "none") -> Visit:
    """Open a page. `vision` is a deficiency to show in the screenshot, such as deuteranopia or achromatopsia."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*_QUIET, f"--user-data-dir={profile}", "--remote-debugging-pipe"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *flags]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as browser:
            assert browser.stdin and browser.stdout
            return _visit(_Tab(browser.stdin, browser.stdout), page.absolute().as_uri(), vision)


def _visit(tab: _Tab, address: str, vision: str) -> Visit:
    for domain in ("Log", "Network", "Page", "Runtime"):
        tab.call(f"{domain}.enable")
    tab.call("Emulation.setDeviceMetricsOverride", width=1000, height=800, deviceScaleFactor=1, mobile=False)
    tab.call("Emulation.setEmulatedVisionDeficiency", type=vision)
    tab.call("Page.navigate", url=address)
    while not tab.value_of("document.readyState == 'complete' && location.protocol == 'file:'"):
        tab.receive()
    visit = Visit(figures=tab.value_of("document.querySelectorAll('figure svg').length"))
    visit.png = base64.b64decode(tab.call("Page.captureScreenshot", captureBeyondViewport=True)["data"])
    visit.pdf = base64.b64decode(tab.call("Page.printToPDF", paperWidth=8.27, paperHeight=11.69)["data"])
    tab.call("Emulation.setEmulatedMedia", media="print")
    tab.call("Emulation.setScrollbarsHidden", hidden=True)
    tab.call(
        "Emulation.setDeviceMetricsOverride", width=_PRINTED_WIDTH_PX, height=800, deviceScaleFactor=1, mobile=False
    )
    visit.overflow_px = tab.value_of("document.documentElement.scrollWidth - document.documentElement.clientWidth")
    for event in tab.events:
        if event.get("method") in ("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled"):
            visit.complaints.append(json.dumps(event["params"]))
        elif event.get("method") == "Network.requestWillBeSent":
            url = event["params"]["request"]["url"]
            if url != address and not url.startswith("data:"):
                visit.requests.append(url)
    return visit
