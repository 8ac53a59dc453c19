import errno
import multiprocessing
import os

import pytest

from adefs_d2.common import files
from adefs_d2.common.errors import UserError


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    files.write_bytes(path := tmp_path / "a", b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(UserError, match=r"Could not write .*a: No space"):
        files.write_bytes(path, b"new")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


def test_a_second_process_is_kept_out(tmp_path):
    def expect_refusal():
        with pytest.raises(UserError, match="Another process"), files.exclusive(tmp_path):
            pass

    with files.exclusive(tmp_path):
        (other := multiprocessing.get_context("fork").Process(target=expect_refusal)).start()
        other.join()
    assert other.exitcode == 0


@pytest.mark.parametrize(
    "text", ["<b>", "=1+1", "a$_$", "../x", "..", "", "/", "a\0b", "椅" * 200], ids=range(9)
)
def test_any_text_gives_one_visible_file(tmp_path, text):
    files.write_bytes(tmp_path / files.safe_file_name(text), b"")
    [path] = tmp_path.iterdir()
    assert path.is_file() and not path.name.startswith(".")


def test_walking_follows_links_but_not_loops(tmp_path):
    for name in ("root/b", "root/a/c", "root/.hidden", "root/__MACOSX/d", "outside/e"):
        files.write_bytes(tmp_path / name, b"")
    (root := tmp_path / "root").joinpath("linked").symlink_to(tmp_path / "outside")
    (root / "a/loop").symlink_to(root)
    assert list(files.walk_files(root)) == [root / "b", root / "a/c", root / "linked/e"]


def test_a_write_follows_a_link_and_keeps_the_mode(tmp_path):
    (target := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    files.write_bytes(link, b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


def test_only_the_partial_files_of_ended_processes_are_removed(tmp_path):
    (ended := multiprocessing.get_context("fork").Process()).start()
    ended.join()
    (tmp_path / f".a.{ended.pid}.partial").touch()
    (live := tmp_path / f".b.{os.getppid()}.partial").touch()
    files.write_bytes(tmp_path / "c", b"")
    assert sorted(tmp_path.iterdir()) == [live, tmp_path / "c"]


def test_a_folder_that_another_machine_is_filling_stays(tmp_path):
    (elsewhere := tmp_path / ".b.99999999.partial").mkdir()  # no process here has that number
    (tmp_path / ".a.99999999.partial").mkdir()
    with files.locked(tmp_path / "a"):
        files.write_bytes(tmp_path / "a", b"")
    assert sorted(tmp_path.iterdir()) == [elsewhere, tmp_path / "a"]


def test_updates_that_wait_for_the_lock_are_all_kept(tmp_path):
    def update():
        for _ in range(10):
            with files.locked(path, wait=True):
                files.write_bytes(path, path.read_bytes() + b"x")

    files.write_bytes(path := tmp_path / "a", b"")
    processes = [multiprocessing.get_context("fork").Process(target=update) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"x" * 30, [path])


def test_an_unusable_cache_folder_names_the_setting(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(UserError, match="XDG_CACHE_HOME"):
        files.cache_folder()
