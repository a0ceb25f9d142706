import os
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agents.mount.cache import WorkerCache
from agents.mount.open_file import OpenFile
from agents.protocols.chirp.wire import Stat
from agents.remotes.accounts import Account
from agents.remotes.chirp import ChirpRemote

CONTENT = random.Random(1).randbytes(4_000_000)


@pytest.fixture
def open_big(server, tmp_path):
    (tmp_path / "data/big").write_bytes(CONTENT)
    remote = ChirpRemote("home", server.server_address, 10, 0, ["address"])
    return lambda planned=None, cache=None: OpenFile.at(
        remote, "/data/big", os.O_RDONLY, 0, Account([]), planned, cache
    )


def fetched_bytes(file):
    return sum(transfer["size_bytes"] for transfer in file.account.transfers)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.none() | st.integers(0, 4_100_000), st.integers(1, 131_072)), max_size=30), st.booleans())
@pytest.mark.slow
def test_any_reads_give_the_files_bytes(open_big, tmp_path_factory, reads, cached):
    file = open_big(cache=WorkerCache(str(tmp_path_factory.mktemp("cache")), len(CONTENT)) if cached else None)
    position = 0
    for seek, size in reads * 2:
        position = position if seek is None else seek
        assert file.read(position, size) == CONTENT[position : position + size]
        position += size
    file.close()


def test_reading_through_fetches_each_byte_once(open_big):
    file = open_big()
    assert b"".join(file.read(offset, 65536) for offset in range(0, len(CONTENT), 65536)) == CONTENT
    assert fetched_bytes(file) == len(CONTENT)


def test_scattered_reads_and_declared_ranges_fetch_only_what_they_use(open_big):
    scattered = open_big()
    for offset in (3_000_000, 1_000_000, 2_000_000):
        scattered.read(offset, 4096)
    assert fetched_bytes(scattered) == 3 * 4096
    ranged = open_big({"offset": 10**6, "length": 300_000})
    for offset in range(10**6, 1_300_000, 100_000):
        ranged.read(offset, 100_000)
    assert fetched_bytes(ranged) == 300_000


def test_the_least_recently_used_file_is_evicted(tmp_path):
    cache, stat = WorkerCache(str(tmp_path), 250), Stat(*[100] * 13)
    for name in "ab":
        cache.add(name, stat, 0, bytes(100))
    cache.plan("a", 0, 100).release()
    cache.add("c", stat, 0, bytes(100))
    assert cache.take_changes() == {"a": 100, "b": 0, "c": 100}
    assert cache.stat("b") is None
    assert len(os.listdir(tmp_path)) == 2


def test_a_file_larger_than_the_cache_evicts_nothing(open_big, tmp_path_factory):
    cache = WorkerCache(str(tmp_path_factory.mktemp("cache")), 10**6)
    open_big(cache=cache).read(0, 65536)
    assert cache.take_changes() == {}


def read_range(file, start, end):
    data = b"".join(file.read(offset, min(131_072, end - offset)) for offset in range(start, end, 131_072))
    file.close()
    return data


@pytest.mark.parametrize("declared", [True, False], ids=["declared", "by a program"])
def test_a_read_fetches_only_the_gaps_between_cached_ranges(open_big, tmp_path_factory, declared):
    cache = WorkerCache(str(tmp_path_factory.mktemp("cache")), len(CONTENT))
    for start, end in ((10**6, 1_500_000), (2_000_001, 3_900_000)):
        read_range(open_big({"offset": start, "length": end - start, "sources": []}, cache), start, end)
    whole = open_big({"offset": 0, "length": None, "sources": []} if declared else None, cache)
    assert read_range(whole, 0, len(CONTENT)) == CONTENT
    assert (fetched_bytes(whole), whole.account.bytes_from_cache) == (1_600_001, 2_399_999)
    assert cache.held() == {"data/big": len(CONTENT)}


def test_a_declared_read_survives_the_eviction_of_its_file(open_big, tmp_path_factory):
    cache = WorkerCache(str(tmp_path_factory.mktemp("cache")), len(CONTENT))
    read_range(open_big(cache=cache), 0, len(CONTENT))
    again = open_big({"offset": 0, "length": None, "sources": []}, cache)
    cache.add("other", again.stat, 0, bytes(10))
    assert cache.held() == {"other": 10}
    assert read_range(again, 0, len(CONTENT)) == CONTENT
