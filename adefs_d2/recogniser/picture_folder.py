"""Names and writes the pictures of a run."""

from collections import Counter
from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path

from PIL import Image

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import safe_file_name, write_bytes
from adefs_d2.common.images import PICTURE_SUFFIX


class PictureFolder:
    """Writes `NAME.labelled.jpg` for each photo, and `NAME-2...` for a repeated name."""

    def __init__(self, folder: Path | None, overwrite: bool, tag: str = "") -> None:
        """Without a folder, nothing is drawn. `tag` follows NAME, where runs share the folder."""
        self.folder, self.overwrite, self.tag = folder, overwrite, tag
        self._taken: set[str] = set()  # folded, as some file systems ignore case
        self._repeats: Counter[str] = Counter()

    def reserve(self, names: Iterable[str]) -> None:
        """Leave alone the pictures that an interrupted run wrote."""
        if self.folder:
            self._taken.update(name.casefold() for name in names)

    def add(self, photo_name: str, draw: Callable[[], Image.Image]) -> str:
        """Returns the name that the picture took."""
        if not self.folder:
            return ""
        name = stem = safe_file_name(Path(photo_name).stem)
        while name.casefold() in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}-{self._repeats[stem] + 1}"
        self._taken.add(name.casefold())
        path, stream = self.folder / (name + self.tag + PICTURE_SUFFIX), BytesIO()
        draw().save(stream, "JPEG", quality=88, subsampling=0)
        # The same picture again loses nothing, as when a run was killed just after writing it.
        if path.exists() and not self.overwrite and path.read_bytes() != stream.getvalue():
            raise UserError(f"{path} exists. Choose another folder, or add --overwrite.")
        write_bytes(path, stream.getvalue())
        return name
