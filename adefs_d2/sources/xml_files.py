"""What Pascal VOC's and CVAT's XML share."""

import re
from pathlib import Path
from xml.etree import ElementTree

from adefs_d2.common.errors import UserError
from adefs_d2.sources.label_files import both_ends


def root_tag(file: Path) -> str:
    """The name of the first element, without parsing the file."""
    found = re.search(rb"<(\w+)[\s>/]", both_ends(file))
    return found[1].decode() if found else ""


def read_xml(file: Path, tag: str) -> ElementTree.Element:
    """The root element, which must be `tag`."""
    try:
        root = ElementTree.fromstring(file.read_bytes().lstrip())
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise UserError(f"{file} is not complete, valid XML in UTF-8: {error}.") from error
    if root.tag != tag:
        raise UserError(f"{file} must start with <{tag}>, not <{root.tag}>.")
    return root
