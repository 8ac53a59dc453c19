"""What all pages share: templates in which users' text stays text, and pictures to embed."""

import base64
import io
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image, ImageDraw

from adefs_d2.common.files import write_bytes

CROP_SIDE, CROP_MARGIN = 160, 1.3


def write_page(
    path: Path,
    template: str,
    content: Mapping[str, object],
    filters: Mapping[str, Callable] | None = None,
) -> None:
    """Fills a file of `templates/`, escaping every value for HTML or else for Markdown.

    Every template has the filter `data_url`, as in `<img src="{{ crop | data_url('jpeg') }}">`.
    """
    is_html = template.endswith(".html.j2")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("adefs_d2.visualize"),
        autoescape=is_html,
        finalize=None if is_html else markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"data_url": _data_url, **(filters or {})}
    write_bytes(path, environment.get_template(template).render(content).encode(errors="replace"))


def markdown_text(value: object) -> str:
    """On one line, and with nothing that Markdown would read as a tag, link, formula or cell."""
    text = re.sub(r"[\r\n]+", " ", str(value))
    return re.sub(r"[\\`*\[\]<>|$&~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def jpeg_crop(
    read: Callable[[float], Image.Image], width: int, box: tuple[float, float, float, float]
) -> bytes:
    """A small square around an object, which is outlined because it may have neighbours.

    Args:
        read: decodes the photo at no less than the given scale.
        width: of the photo at full size.
        box: x, y, width and height at full size.
    """
    corner, sides = np.array(box[:2]), np.array(box[2:])
    side, outwards = CROP_MARGIN * sides.max(), np.array([-1, -1, 1, 1]) / 2
    image = read(CROP_SIDE / side)
    window = (np.tile(corner + sides / 2, 2) + outwards * side) * image.width / width
    crop = image.transform(
        (2 * CROP_SIDE, 2 * CROP_SIDE),
        Image.Transform.EXTENT,
        window.tolist(),
        Image.Resampling.BICUBIC,
        fillcolor="#f1f3f5",
    ).reduce(2)
    outline = CROP_SIDE * (0.5 + outwards * np.tile(sides, 2) / side)
    ImageDraw.Draw(crop).rectangle(outline.tolist(), outline="#ffd43b", width=2)
    stream = io.BytesIO()
    crop.save(stream, "JPEG", quality=85)
    return stream.getvalue()


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
