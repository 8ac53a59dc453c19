"""An account of what was not used, by reason."""

import threading
from collections import Counter, UserDict
from collections.abc import Iterable

CROWDS = "crowds"
NO_BOXES = "images without boxes"
NAMED_ITEMS = 20  # for each reason; the rest are only counted, so that memory stays flat
_adding = threading.Lock()  # each device's thread reports its own damaged photos


class LeftOut(UserDict[str, list[str]]):
    """Maps each reason, a plural such as "bad boxes", to its first items. `counts` has all."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def add(self, reason: str, item: str = "") -> None:
        with _adding:
            self.counts[reason] += 1
            items = self.setdefault(reason, [])
            if item and len(items) < NAMED_ITEMS:
                items.append(item)

    def add_all(self, pairs: Iterable[tuple[str, str]]) -> None:
        for reason, item in pairs:
            self.add(reason, item)

    def merge(self, other: "LeftOut") -> None:
        self.counts.update(other.counts)
        for reason, items in other.items():
            self[reason] = (self.get(reason, []) + items)[:NAMED_ITEMS]

    def listing(self, reason: str) -> list[str]:
        """The reason's first items and a count of the rest. Empty if it names none."""
        items = self.get(reason, [])
        rest = self.counts[reason] - len(items)
        return [*items, f"and {rest:,} more"] if items and rest else items

    def lines(self) -> list[str]:
        """Indented lines, to print below a heading."""
        lines = []
        for reason, count in self.counts.items():
            lines.append(f"  {reason}: {count:,}")
            lines += [f"    {item}" for item in self.listing(reason)]
        return lines
