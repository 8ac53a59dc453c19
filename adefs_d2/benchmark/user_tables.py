"""The user's own split, attributes and senses, matched with the dataset's classes."""

from dataclasses import dataclass

from adefs_d2.benchmark.class_tables import read_class_column
from adefs_d2.benchmark.hierarchy import read_senses
from adefs_d2.benchmark.options import BuildOptions
from adefs_d2.benchmark.splits import split_from_file
from adefs_d2.common.tables import read_table
from adefs_d2.sources import ClassInfo
from adefs_d2.sources.records import Split


@dataclass(frozen=True)
class UserTables:
    """Each maps a class id to its cell, and is empty if the user gave no such table."""

    splits: dict[int, Split]
    attributes: dict[int, str]
    senses: dict[int, str]


def read_user_tables(options: BuildOptions, classes: list[ClassInfo]) -> UserTables:
    """The tables that the options name, with their rows matched to these classes."""
    return UserTables(
        split_from_file(options.split_file, classes) if options.split_file else {},
        read_class_column(options.attributes, "attributes", classes) if options.attributes else {},
        read_senses(options.senses, classes) if options.senses else {},
    )


def check_table_syntax(options: BuildOptions) -> None:
    """What can be checked while the classes are still unknown."""
    paths = {
        "split": options.split_file,
        "attributes": options.attributes,
        "synset": options.senses,
        "into": options.merge,
    }
    for column, path in paths.items():
        if path:
            read_table(path, column)
