"""Whether labels were drawn on a photo as it is stored, or as its EXIF tag turns it upright."""

from collections.abc import Callable, Iterable, Sequence

from adefs_d2.common.errors import UserError
from adefs_d2.common.images import TURNS, open_image, orientation, upright_size
from adefs_d2.sources.shapes import Sheet, Size


def overshoots(box: Sequence[float], size: Size) -> bool:
    """Whether the box leaves the image by more than a hand or rounding would."""
    x, y, width, height = box
    slack = 2 + max(size) / 100
    return max(-x, -y, x + width - size[1], y + height - size[0]) > slack


def stored_size(upright: Size, turn: int) -> Size:
    """The size of the pixels before the EXIF orientation `turn` makes them upright."""
    return upright[::-1] if TURNS[turn][0] else upright


def drawable_sizes(sheet: Sheet) -> list[Size]:
    """The upright and the stored size; none if the image is unusable or not as stated."""
    if not (header := _header(sheet)):
        return []
    sizes = [header[0], stored_size(*header)]
    return sizes if sheet.size in (None, *sizes) else []


def shown_by_fit(sheets: Iterable[Sheet]) -> str | None:
    """What the tool showed, if the boxes on some turned photos fit one way, and never the other."""
    headers = ((sheet, _header(sheet)) for sheet in sheets if sheet.shapes)
    verdicts = {_by_fit(sheet, *header) for sheet, header in headers if header} - {None}
    return verdicts.pop() if len(verdicts) == 1 else None


def drawn_on(sheet: Sheet, upright: Size, turn: int, others: Callable[[], str | None]) -> str:
    """Either "upright" or "stored". `others` tells what the export's other photos show."""
    if turn == 1 or not sheet.shapes:
        return "upright"
    if verdict := _by_fit(sheet, upright, turn):
        return verdict
    stored = stored_size(upright, turn)
    if stored != upright and sheet.size == upright:
        return "upright"
    if stored != upright and sheet.size == stored:
        # Some tools state the stored size although they show the photo upright.
        if verdict := others() or (None if sheet.boxes_on == "upright" else "stored"):
            return verdict
    elif verdict := sheet.boxes_on or others():
        return verdict
    raise UserError(
        f"{sheet.image} has an EXIF tag that turns it, and its labels fit either way. Were they "
        "drawn on the photo as viewers show it (--boxes-on upright), or on its unturned pixels "
        "(--boxes-on stored)?"
    )


def _by_fit(sheet: Sheet, upright: Size, turn: int) -> str | None:
    boxes = [box for shape in sheet.shapes if (box := shape.bounds()) and len(box) == 4]
    sizes = {"upright": upright, "stored": stored_size(upright, turn)}
    # A box that fits neither way is a bad box, and tells nothing.
    fits = [[way for way, size in sizes.items() if not overshoots(box, size)] for box in boxes]
    verdicts = {ways[0] for ways in fits if len(ways) == 1}
    return verdicts.pop() if len(verdicts) == 1 else None


def _header(sheet: Sheet) -> tuple[Size, int] | None:
    if sheet.image is None:
        return None
    try:
        with open_image(sheet.image) as image:
            if image.format == "PNG" and "exif" not in image.info:  # asking would decode it
                return (image.height, image.width), 1
            return upright_size(image), orientation(image)
    except UserError:
        return None  # reported when the image is read
