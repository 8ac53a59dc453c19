"""Removes and relabels examples, and renames, merges and removes classes."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.recogniser.examples import Example, ExampleSet, known_spelling
from adefs_d2.sources.class_names import class_key, clean_name


def edit_examples(
    examples: ExampleSet,
    untaught: Sequence[str],
    *,
    remove: Iterable[str],
    relabel: Mapping[str, str],
    rename: Mapping[str, str],
    merge: Mapping[str, str],
    remove_classes: Iterable[str],
) -> tuple[ExampleSet, dict[str, str | None], list[str]]:
    """The changed set, each class's new name or None, and a line for each change.

    `untaught` classes have a name and no example. The other arguments are `Recogniser.edit`'s.
    """
    counts = examples.counts | dict.fromkeys(untaught, 0)
    fates, changes = _fates_of_classes(counts, rename, merge, remove_classes)
    labels = [fates[item.label] for item in examples.items]
    for text, label in relabel.items():
        name = clean_name(label)
        in_use = [label for label in dict.fromkeys([*fates.values(), *labels]) if label]
        before = known_spelling(name, list(counts))
        target = (before and fates[before]) or known_spelling(name, in_use) or name
        new = "" if target in fates.values() else ", a new class"
        for row in find_example(examples, text):
            item, labels[row] = examples.items[row], target
            changes.append(f"Relabelled {item.name}: was {item.label}, now {target}{new}")
    for text in remove:
        for row in find_example(examples, text):
            labels[row] = None
            changes.append(f"Removed {examples.items[row].name} ({examples.items[row].label})")

    kept: dict[tuple[str, str], tuple[int, Example]] = {}
    for row, (item, fate) in enumerate(zip(examples.items, labels, strict=True)):
        if fate:  # an object that was taught under two classes may now be there twice
            kept.setdefault((item.id, fate), (row, replace(item, label=fate)))
    if not kept:
        raise UserError("That would leave no example. A recogniser needs at least one.")
    order = [label for label in fates.values() if label]
    edited = examples.only(dict(kept.values()), order)
    left = {*edited.labels, *(fates[label] for label in untaught)}
    emptied = [label for label in dict.fromkeys(order) if label not in left]
    fates = {old: new if new in left else None for old, new in fates.items()}
    return edited, fates, changes + [f"The class {label} has no example left" for label in emptied]


def find_example(examples: ExampleSet, text: str) -> list[int]:
    """The rows of the one object that `text` names: by its id, its name or its file's.

    Its class and a slash may lead. It has several rows if it was taught under several classes.
    """

    def is_named(item: Example) -> bool:
        names = (item.id, item.name, item.file)
        return text in names or text.removeprefix(f"{item.label}/") in names

    rows = [row for row, item in enumerate(examples.items) if is_named(item)]
    if not rows:
        raise UserError(f"No example is called {text!r}. `adefs show` lists their ids and names.")
    found = [examples.items[row] for row in rows]
    if len({item.id for item in found}) > 1:
        listing = some_of((f"{item.id}  {item.label}  {item.name}" for item in found), 20, "\n  ")
        raise UserError(f"{text!r} could be any of these examples. Give its id:\n  {listing}")
    return rows


def _fates_of_classes(
    counts: Mapping[str, int],
    rename: Mapping[str, str],
    merge: Mapping[str, str],
    remove_classes: Iterable[str],
) -> tuple[dict[str, str | None], list[str]]:
    """What each class will be called, or None if it goes; and the changes in words."""
    labels = list(counts)
    renamed = {_find_class(labels, old): clean_name(new) for old, new in rename.items()}
    merged = {_find_class(labels, a): _find_class(labels, b) for a, b in merge.items()}
    removed = list(dict.fromkeys(_find_class(labels, label) for label in remove_classes))
    changed = [*renamed, *merged, *removed]
    gone_targets = [target for target in merged.values() if target in (*merged, *removed)]
    if clashes := [label for label in changed if changed.count(label) > 1] + gone_targets:
        raise UserError(f"The changes to the class {clashes[0]!r} conflict. Make one at a time.")

    staying = [label for label in labels if label not in (*merged, *removed)]
    names = {label: renamed.get(label, label) for label in staying}
    keys = [class_key(name) for name in names.values()]
    for old, new in renamed.items():
        if keys.count(class_key(new)) > 1:
            raise UserError(f"There is a class {new!r} already. To join {old!r} to it, merge them.")
    changes = [f"Renamed {old} to {new}" for old, new in renamed.items()]
    changes += [f"Merged {old} into {new} (examples: {counts[old]})" for old, new in merged.items()]
    changes += [f"Removed the class {old} (examples: {counts[old]})" for old in removed]
    fates = {label: names.get(merged.get(label, label)) for label in [*staying, *labels]}
    return fates, changes


def _find_class(labels: Sequence[str], text: str) -> str:
    if not (label := known_spelling(text, labels)):
        raise UserError(f"No class is called {text!r}. There are: {some_of(labels, 30)}.")
    return label
