"""ACLs and allocations, at the store that both protocols share."""

import errno
import os

import pytest

from agents.appliance.store import acl
from agents.appliance.store.acl import Rights
from agents.appliance.store.store import Store, Visit


@pytest.fixture
def visit(tmp_path):
    def visit(subject, rights="", quota_bytes=None):
        default = {"unix:owner": acl.ALL, "address:10.*": Rights.parse(rights)}
        return Visit(Store(str(tmp_path), default, owner="unix:owner", quota_bytes=quota_bytes), subject)

    return visit


def put(visit, path, size_bytes):
    with visit.upload(path, 0o644, size_bytes) as upload:
        upload.commit()


def refusal(action, *arguments):
    with pytest.raises(OSError) as raised:
        action(*arguments)
    return raised.value.errno


ACTIONS = {
    "r": lambda guest: guest.open("/f").close(),
    "l": lambda guest: (guest.stat("/f", follow=True), list(guest.entries("/"))),
    "p": lambda guest: put(guest, "/new", 1),
    "w": lambda guest: (put(guest, "/f", 1), guest.mkdir("/d", 0o755), guest.symlink("f", "/l")),
    "d": lambda guest: guest.unlink("/f"),
    "a": lambda guest: guest.set_acl("/", "unix:friend", acl.ALL),
}


@pytest.mark.parametrize("right", ACTIONS)
def test_each_action_needs_its_own_right_and_no_other(visit, tmp_path, right):
    (tmp_path / "f").write_text("x")
    others = "rwldpax".replace(right, "").replace("w" if right == "p" else "?", "")
    assert refusal(ACTIONS[right], visit("address:10.0.0.1", others)) == errno.EACCES
    assert refusal(ACTIONS[right], visit("address:110.0.0.1", "rwldpax")) == errno.EACCES
    ACTIONS[right](visit("address:10.0.0.1", right))


def test_a_stranger_cannot_tell_what_exists(visit, tmp_path):
    (tmp_path / "f").write_text("x")
    stranger = visit("unix:stranger")
    assert {refusal(stranger.open, path) for path in ("/f", "/absent", "/absent/deeper")} == {errno.EACCES}


def test_a_new_directory_copies_its_parents_acl_and_keeps_it(visit):
    owner = visit("unix:owner")
    owner.set_acl("/", "hostname:*.example.org", Rights.parse("rl"))
    owner.mkdir("/d", 0o755)
    owner.set_acl("/", "hostname:*.example.org", Rights.parse("-"))
    assert acl.lines(visit("unix:owner").get_acl("/d")) == ["unix:owner rwldax", "hostname:*.example.org rl"]
    assert [name for name, _ in visit("hostname:a.example.org").entries("/d")] == [".", ".."]
    owner.rmdir("/d")


def test_a_reserved_directory_is_its_makers_alone(visit):
    guest = visit("address:10.0.0.1", "lv(rwld)")
    guest.mkdir("/mine", 0o755)
    put(guest, "/mine/f", 1)
    assert refusal(visit("address:10.0.0.2", "lv(rwld)").open, "/mine/f") == errno.EACCES
    guest.remove_all("/mine")


def test_a_link_gives_no_more_rights_than_its_target_has(visit):
    owner = visit("unix:owner", "rwl")
    owner.mkdir("/private", 0o755)
    put(owner, "/private/f", 1)
    owner.set_acl("/private", "address:10.*", Rights())
    guest = visit("address:10.0.0.1", "rwl")
    guest.symlink("private/f", "/peek")
    assert refusal(guest.open, "/peek") == refusal(guest.link, "/private/f", "/peek2") == errno.EACCES


def test_an_allocation_is_charged_whole_limits_its_files_and_is_given_back(visit):
    owner = visit("unix:owner", quota_bytes=1000)
    owner.mkdir("/a", 0o755, 600)
    put(owner, "/a/f", 500)
    assert refusal(put, owner, "/g", 401) == refusal(put, owner, "/a/g", 101) == errno.ENOSPC
    assert refusal(owner.rename, "/a/f", "/f") == refusal(owner.link, "/a/f", "/f") == errno.EXDEV
    put(owner, "/a/f", 600)
    restarted = visit("unix:owner", quota_bytes=1000)
    assert (restarted.allocation("/"), restarted.allocation("/a/f")) == (("/", 1000, 600), ("/a", 600, 600))
    restarted.remove_all("/a")
    assert restarted.allocation("/") == ("/", 1000, 0)


def test_an_upload_may_use_the_room_of_the_file_it_replaces_but_only_once(visit):
    owner = visit("unix:owner", quota_bytes=1000)
    put(owner, "/f", 600)
    with owner.upload("/f", 0o644) as upload:
        for offset in (0, 500):
            upload.write(bytes(500), offset)
        assert refusal(upload.write, b"x", 1000) == errno.ENOSPC


def test_use_is_counted_from_the_disk_and_abandoned_uploads_are_swept(visit, tmp_path):
    (tmp_path / "f").write_bytes(bytes(300))
    os.link(tmp_path / "f", tmp_path / "same")
    abandoned = visit("unix:owner").upload("/big", 0o644, 500)
    assert visit("unix:owner", quota_bytes=1000).allocation("/") == ("/", 1000, 300)
    assert sorted(os.listdir(tmp_path)) == ["f", "same"]
    abandoned.close()
