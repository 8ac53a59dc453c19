"""The one way out: results as a label file or folder that labelling tools open."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import RESULTS_MARK, atomic_folder, safe_file_name, walk_files
from adefs_d2.common.masks import decode_edges, sample_mask
from adefs_d2.sources.base import SOURCES, Source
from adefs_d2.sources.class_names import class_key
from adefs_d2.sources.records import LabelledImage, Segment


def label_writers() -> dict[str, type[Source]]:
    """The formats that can be written, by name. A plugin's takes the place of ours."""
    return {source.writes: source for source in reversed(SOURCES) if source.writes}


def output_format(output: Path, format: str | None = None) -> str:
    """The format that was asked for, else the one whose suffix `output` has."""
    writers = label_writers()
    suffix = output.suffix.lower()
    by_suffix = (name for name, writer in writers.items() if suffix == writer.output_suffix != "")
    format = format or next(by_suffix, None)
    if format not in writers:
        raise UserError(f"Give --format for {output}: one of {', '.join(sorted(writers))}.")
    wanted = writers[format].output_suffix
    if wanted and suffix != wanted:
        raise UserError(f"--output {output} must end in {wanted} for the format {format}.")
    return format


def check_label_output(output: Path, format: str, overwrite: bool) -> None:
    """Refuse now what could not be written later, or would destroy the user's files."""
    is_folder = not label_writers()[format].output_suffix
    if not output.exists():
        return
    if output.is_dir() != is_folder:
        kind = "folder" if is_folder else "file"
        raise UserError(f"--output {output} must be a {kind} for the format {format}.")
    if output.resolve() in (Path.cwd(), *Path.cwd().parents):
        raise UserError(f"--output {output} holds the current folder. Name a new folder.")
    if is_folder and not any(output.iterdir()):
        return
    if is_folder and not (output / RESULTS_MARK).exists():
        raise UserError(f"{output} holds files that adefs did not write. Name a new folder.")
    if not overwrite:
        raise UserError(f"{output} exists. Add --overwrite to replace it.")
    if is_folder and (own := _changed_file(output)):
        raise UserError(f"Replacing {output} would delete your {own}. Name a new folder.")


def _changed_file(output: Path) -> Path | None:
    """A correction or a photo that is newer than our results, and may be the only copy."""
    written = (output / RESULTS_MARK).stat().st_ctime_ns
    return next((path for path in walk_files(output) if path.lstat().st_ctime_ns > written), None)


def write_labels(
    output: Path,
    format: str,
    images: Iterable[LabelledImage],
    classes: Iterable[str],
    category_ids: Mapping[str, int] | None = None,
) -> None:
    """Write the images' segments as they come. `output` changes only when all are written.

    A segment's `name` must be one of `classes`; one without a name is passed over. A class that
    is in `category_ids` keeps that id, where the format has ids.
    """
    known = {class_key(name): number for name, number in (category_ids or {}).items()}
    fresh = count(max(known.values(), default=0) + 1)
    ids = {}
    for name in dict.fromkeys(classes):
        key = class_key(name)
        ids[name] = known.pop(key) if key in known else next(fresh)
    named = (image.with_segments(s for s in image.segments if s.name) for image in images)
    writer = label_writers()[format]
    if writer.output_suffix:
        writer.write(output, named, ids)
        return
    check_label_output(output, format, overwrite=True)
    with atomic_folder(output) as folder:
        writer.write(folder, named, ids)
        (folder / RESULTS_MARK).touch()


def place_image(
    image: LabelledImage, image_folder: Path, label_folder: Path, suffix: str
) -> tuple[Path, Path]:
    """Put a link to the photo in `image_folder`, and return it with the path for its labels.

    Tools pair the two by name, so a repeated name gets its folders' names, or a number.
    """
    for folder in (image_folder, label_folder):
        folder.mkdir(exist_ok=True)
    name = Path(image.file_name)
    stem = name.stem
    if (label_folder / f"{stem}{suffix}").exists():
        stem = safe_file_name(str(name.with_suffix("")))
    stems = chain([stem], (f"{stem}-{number}" for number in count(2)))
    stem = next(stem for stem in stems if not (label_folder / f"{stem}{suffix}").exists())
    photo = image_folder / f"{stem}{name.suffix or '.png'}"
    if isinstance(image.source, Path):
        with suppress(OSError):  # memory cards and Windows shares have no links
            photo.symlink_to(image.source.resolve())
    if not photo.is_symlink():
        photo.write_bytes(image.file_bytes())
    return photo, label_folder / f"{stem}{suffix}"


def outlines(segment: Segment, image: LabelledImage) -> list[np.ndarray]:
    """The (x, y) corners around each piece of the mask, to within a pixel. Holes are filled."""
    if not segment.mask:
        return []
    import cv2  # slow to import, and only masks need it

    mask = {"size": [image.height, image.width], "counts": segment.mask}
    x, y, width, height = coco_mask.toBbox(mask).astype(int)
    if not width:
        return []
    # OpenCV joins the centres of pixels. At twice the size, those round to the pixels' corners.
    rows, columns = y + np.arange(2 * height) // 2, x + np.arange(2 * width) // 2
    pixels = sample_mask(decode_edges(segment.mask), image.height, rows, columns).astype(np.uint8)
    polygons = []
    for contour in cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        exact = (contour + 1) // 2
        simple = cv2.approxPolyDP(exact, 0.75, closed=True)
        polygons.append((simple if len(simple) > 3 else exact)[:, 0] + (x, y))
    return polygons
