"""The parts of the storage benchmark that run on emulated hosts. Each figure is printed as [what, who, value]."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from agents.protocols.chirp.client import Connection
from benchmarks.harness import TESTBED

PORTS = {"ours": 9095, "peer": 9094}
ROUNDS = 3
# The block size that `cat` and `cp` use, and the one that suits chirp_fuse best.
BLOCKS = {"128 KiB": 128 << 10, "1 MiB": 1 << 20}
SMALL_FILES = 200


def report(what: str, who: str, value: float) -> None:
    print(json.dumps([what, who, value]), flush=True)


def timed(action: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def read(path: Path, block_bytes: int = BLOCKS["128 KiB"]) -> None:
    with open(path, "rb", buffering=0) as file:
        while file.read(block_bytes):
            pass


def write(path: Path, size_bytes: int, block_bytes: int = BLOCKS["128 KiB"]) -> None:
    block = b"x" * min(block_bytes, size_bytes)
    with open(path, "wb", buffering=0) as file:
        for _ in range(size_bytes // len(block)):
            file.write(block)


def quietly(*command: object) -> None:
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)


def serve(cctools: Path, folder: Path) -> None:
    """Make the files and start both servers, which outlive this process and end with the testbed."""
    (folder / "acl").write_text("address:* rwldax\n")
    for who in PORTS:
        root = folder / who
        for number in range(ROUNDS):
            (root / f"deep{number}/b/c").mkdir(parents=True)
            write(root / f"deep{number}/b/c/file", 4096)
            for name, count in ((f"list{number}", 100), (f"small{number}", SMALL_FILES)):
                (root / name).mkdir()
                for index in range(count):
                    write(root / name / str(index), 4096)
        write(root / "64", 64_000_000)
        write(root / "256", 256 << 20)
        with open(root / "4096", "wb") as sparse:
            sparse.truncate(4 << 30)
    quietly("chown", "-R", "nobody", folder / "peer")
    peer = [cctools / "chirp_server", "-r", folder / "peer", "-u", "127.0.0.1", "-A", folder / "acl", "-i", "nobody"]
    ours = [*TESTBED, "serve", folder / "ours", "--listen", f"0.0.0.0:{PORTS['ours']}", "--allow", "address:*=admin"]
    for command in (peer, ours):
        subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    time.sleep(3)


@contextmanager
def mounted(who: str, cctools: Path, folder: Path, host: str) -> Iterator[tuple[Path, int]]:
    """Yield a fresh mount whose connection is open, and its process id."""
    point, server = folder / "mnt", f"{host}:{PORTS[who]}"
    point.mkdir()
    peer = [cctools / "chirp_fuse", "-f", "-D", "-t", "30", "-a", "address", "-s", server, point]
    command = peer if who == "peer" else [*TESTBED, "mount", point, "--auth", "address"]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as agent:
        try:
            # Not os.path.ismount: a look at its top makes chirp_fuse wait for a catalogue.
            while agent.poll() is None and str(point) not in Path("/proc/self/mounts").read_text():
                time.sleep(0.1)
            root = point if who == "peer" else point / server
            (root / "absent").exists()
            yield root, agent.pid
        finally:
            agent.terminate()
    subprocess.run(["umount", "--lazy", "--quiet", point], check=False)
    point.rmdir()


def far(cctools: Path, folder: Path) -> None:
    """Time the clients across the long link."""
    for number in range(ROUNDS):
        get = (cctools / "chirp", "-a", "address", "a-w0", "get", "/64", folder / "got")
        report("far read", "chirp get", timed(quietly, *get))
        for who in PORTS if number == 0 else ["ours"]:  # One round of the peer takes minutes.
            with mounted(who, cctools, folder, "a-w0") as (root, _):
                report("ls -l of 100 files", who, timed(quietly, "ls", "-l", root / f"list{number}"))
                report("a small file three deep", who, timed(quietly, "cat", root / f"deep{number}/b/c/file"))
                report("far read", who, timed(read, root / "64"))
                report("far write", who, timed(write, root / f"far{number}", 64_000_000))


def near(cctools: Path, folder: Path) -> None:
    """Time the clients on the servers' own host, and measure our agent's memory and our server's capacity."""
    for number in range(ROUNDS):
        for who in PORTS:
            with mounted(who, cctools, folder, "127.0.0.1") as (root, _):
                for label, block_bytes in BLOCKS.items():
                    size_bytes, written = 256 << 20, root / f"written{block_bytes}"
                    report(f"near read by {label}", who, timed(read, root / "256", block_bytes) / size_bytes)
                    report(f"near write by {label}", who, timed(write, written, size_bytes, block_bytes) / size_bytes)
                    written.unlink()
                small = [root / f"small{number}" / str(index) for index in range(SMALL_FILES)]
                report("near small file read", who, sum(timed(read, path) for path in small) / len(small))
                new = [path.with_suffix(".new") for path in small]
                report("near small file write", who, sum(timed(write, path, 4096) for path in new) / len(new))
    with mounted("ours", cctools, folder, "127.0.0.1") as (root, pid):
        for label, name in (("256 MB", "256"), ("4 GB", "4096")):
            shutil.copyfile(root / name, root / "copy")
            status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
            report("peak memory", label, int(status["VmHWM"].split()[0]) * 1024)
    together = threading.Barrier(500, timeout=60)
    with ThreadPoolExecutor(500) as pool:
        clients = [pool.submit(client, number, together) for number in range(500)]
    report("500 clients", "errors", sum(each.exception() is not None for each in clients))


def client(number: int, together: threading.Barrier) -> None:
    connection = Connection(("127.0.0.1", PORTS["ours"]), 60)
    together.wait()
    content = f"{number:8}".encode() * 12_500
    fd = connection.open(f"/client{number}", os.O_RDWR | os.O_CREAT, 0o644).fd
    connection.pwrite(fd, content, 0).result()
    assert connection.pread(fd, len(content), 0).result() == content
    together.wait()
    connection.close()


if __name__ == "__main__":
    os.environ["CATALOG_HOST"] = "127.0.0.1"
    {"serve": serve, "far": far, "near": near}[sys.argv[3]](Path(sys.argv[1]), Path(sys.argv[2]))
