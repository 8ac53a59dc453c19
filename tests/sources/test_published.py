import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import walk_files
from adefs_d2.sources.published import PublishedFile

CONTENT = b"abbey\ngrotto\n"
GOOD = b"HTTP/1.0 200 OK\r\n\r\n" + CONTENT
FAILURES = {
    "not found": b"HTTP/1.0 404 Not Found\r\n\r\n",
    "another file": b"HTTP/1.0 200 OK\r\n\r\n<html>Log in</html>",
    "cut short": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nd\r\nabb",
    "no answer": b"",
}


@pytest.fixture
def replies():
    """What the server will answer, in order."""
    return []


@pytest.fixture
def published(replies, monkeypatch, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            assert self.path == "/stat/classes.txt"
            self.wfile.write(replies.pop(0))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/stat"
        yield PublishedFile(url, "classes.txt", hashlib.sha256(CONTENT).hexdigest())
        server.shutdown()


def test_a_file_is_downloaded_once_and_again_if_the_cache_is_damaged(published, replies, tmp_path):
    replies += [GOOD, GOOD]
    assert published.read(None) == published.read(None) == CONTENT.decode()
    assert len(replies) == 1
    (tmp_path / "cache/adefs/published/classes.txt").write_text("abb")
    assert published.read(None) == CONTENT.decode()
    assert not replies


@pytest.mark.parametrize("reply", FAILURES.values(), ids=FAILURES)
def test_a_failed_download_names_the_way_out_and_is_not_kept(published, replies, tmp_path, reply):
    replies.append(reply)
    with pytest.raises(UserError, match=r"Could not download .*--paper-files"):
        published.read(None)
    assert not list(walk_files(tmp_path / "cache"))


def test_a_local_copy_is_checked_and_may_have_windows_line_ends(published, tmp_path):
    with pytest.raises(UserError, match="is missing"):
        published.read(tmp_path)
    (tmp_path / "classes.txt").write_bytes(CONTENT[:-3])
    with pytest.raises(UserError, match="checksum"):
        published.read(tmp_path)
    (tmp_path / "classes.txt").write_bytes(CONTENT.replace(b"\n", b"\r\n"))
    assert published.read(tmp_path) == CONTENT.decode()
