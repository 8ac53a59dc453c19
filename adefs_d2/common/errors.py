"""The error that a user can fix."""

from collections.abc import Iterable


class UserError(Exception):
    """Names the file or key at fault and the fix. Commands print it and exit with status 2."""


def some_of(items: Iterable[object], limit: int = 8, separator: str = ", ") -> str:
    """The first few items and a count of the rest, for a message."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + rest)


def check_format_version(found: object, known: int, path: object) -> None:
    """Refuse a file without a version, or of a later one than `known`."""
    if not isinstance(found, int) or found < 1:
        raise UserError(f"{path} has no format version, so adefs did not write it.")
    if found > known:
        raise UserError(
            f"{path} has format version {found}, but this adefs reads versions up to {known}. "
            "Upgrade adefs_d2."
        )
