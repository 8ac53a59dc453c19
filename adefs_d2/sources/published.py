"""The papers' class lists. They carry no licence, so they are fetched rather than shipped."""

import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import cache_folder, sha256, write_bytes

MAX_BYTES = 1 << 20  # the largest of the files has a few thousand


@dataclass(frozen=True)
class PublishedFile:
    """A list of a paper's authors, which we may not ship, known by its checksum."""

    folder_url: str
    name: str
    checksum: str

    def read(self, local_folder: Path | None) -> str:
        """The text, from `local_folder` if given, else downloaded once."""
        if local_folder:
            path = local_folder / self.name
            if not path.is_file():
                raise UserError(f"--paper-files: {path} is missing. Get it from {self.url}")
            if not self._is_genuine(path.read_bytes()):
                raise UserError(
                    f"{path} is not the authors' file: its checksum differs. Get it from {self.url}"
                )
        else:
            path = cache_folder() / "published" / self.name
            if not (path.is_file() and self._is_genuine(path.read_bytes())):
                write_bytes(path, self._download())
        return path.read_text(encoding="utf-8")

    @property
    def url(self) -> str:
        return f"{self.folder_url}/{self.name}"

    def _is_genuine(self, content: bytes) -> bool:
        # Git on Windows changes line ends in a checkout.
        return sha256(content.replace(b"\r\n", b"\n")) == self.checksum

    def _download(self) -> bytes:
        try:
            with urllib.request.urlopen(self.url, timeout=30) as response:
                content = response.read(MAX_BYTES)
            if not self._is_genuine(content):
                raise HTTPException("what arrived has another checksum")
        except (OSError, HTTPException) as error:
            raise UserError(
                f"Could not download {self.url} ({error}). Put the authors' files in a folder and "
                "give it with --paper-files, or use --split counts."
            ) from error
        return content
