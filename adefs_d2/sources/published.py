"""The papers' class lists. They carry no licence, so they are fetched rather than shipped."""

import urllib.request
from dataclasses import dataclass
from pathlib import Path

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import cache_folder, sha256, write_bytes


@dataclass(frozen=True)
class PublishedFile:
    folder_url: str
    name: str
    checksum: str

    def read(self, local_folder: Path | None) -> str:
        """The text, from `local_folder` if given, else downloaded once."""
        cached = cache_folder() / "published" / self.name
        path = local_folder / self.name if local_folder else cached
        if local_folder and not path.is_file():
            raise UserError(f"--paper-files: {path} is missing. Get it from {self.folder_url}/.")
        content = path.read_bytes() if path.is_file() else self._download()
        # Git on Windows changes line ends in a checkout.
        if sha256(content.replace(b"\r\n", b"\n")) != self.checksum:
            origin = path if path.is_file() else f"{self.folder_url}/{self.name}"
            raise UserError(f"{origin} is not the authors' file: its SHA-256 checksum differs.")
        if not path.is_file():
            write_bytes(cached, content)
        return content.decode()

    def _download(self) -> bytes:
        url = f"{self.folder_url}/{self.name}"
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                return response.read()
        except OSError as error:
            raise UserError(
                f"Could not download {url} ({error}). Put the authors' files in a folder and give "
                "it with --paper-files, or use --split counts."
            ) from error
