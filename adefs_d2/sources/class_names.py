"""When two names are one class."""

import unicodedata
from contextlib import suppress

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.sources.records import ClassInfo


def clean_name(text: object) -> str:
    """A class's name as it is kept. macOS stores accents apart from their letters."""
    name = unicodedata.normalize("NFC", str(text).strip())
    if not name or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise UserError(f"{text!r} cannot name a class. Use printable text in UTF-8.")
    return name


def class_key(name: str) -> str:
    """Equal for names that differ only in case, spacing or the encoding of accents."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


class ClassNames:
    """Numbers classes as they are met. A class keeps its first spelling."""

    def __init__(self) -> None:
        self._by_key: dict[str, ClassInfo] = {}
        self._by_text: dict[str, ClassInfo] = {}
        self._ids: set[int] = set()

    def add(self, text: str, wanted_id: int | None = None, synset: str = "") -> ClassInfo:
        if text not in self._by_text:
            name = clean_name(text)
            if (key := class_key(name)) not in self._by_key:
                if wanted_id is None or wanted_id in self._ids:
                    wanted_id = max(self._ids, default=0) + 1
                self._ids.add(wanted_id)
                self._by_key[key] = ClassInfo(wanted_id, name, synset=synset)
            self._by_text[text] = self._by_key[key]
        return self._by_text[text]

    def add_listed(self, text: str, wanted_id: int | None = None, synset: str = "") -> None:
        """For a file's list of classes. A bad name is reported only with a box that has it."""
        with suppress(UserError):
            self.add(text, wanted_id, synset)

    @property
    def classes(self) -> list[ClassInfo]:
        return list(self._by_key.values())

    def notes(self) -> list[str]:
        merged = [
            f"{text!r} as {item.name!r}"
            for text, item in self._by_text.items()
            if clean_name(text) != item.name
        ]
        return [f"Spellings of one class are merged: {some_of(merged)}."] if merged else []
