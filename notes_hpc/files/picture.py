"""A design as a grey PNG, with a pixel for each cell."""

import io
from pathlib import Path

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.files.limits import MAX_FILE_MIB, check_file_size, check_values

_MAX_PIXELS = 2**24
_SOLID_TAG = "solid"


def read_picture(path: Path, solid: str | None) -> Floats:
    """Read fills in [0, 1], with row 0 at the top. Our own pictures record which shade is solid."""
    from PIL.PngImagePlugin import PngImageFile

    check_file_size(path, MAX_FILE_MIB)
    try:
        with PngImageFile(path) as image:
            check_values(image.width * image.height, _MAX_PIXELS)
            if image.mode.startswith("I"):
                brightness = np.asarray(image) / 65535
            else:
                red, green, blue, opacity = np.asarray(image.convert("RGBA")).transpose(2, 0, 1)
                if (red != green).any() or (red != blue).any() or (opacity < 255).any():
                    raise InputError("it has colour or transparency: save it in plain grey, a pixel a cell")
                brightness = red / 255
            shade = solid or image.info.get(_SOLID_TAG)
    except (SyntaxError, OSError) as error:
        raise InputError(f"it is damaged, or not a .png file ({error})") from None
    if shade not in ("black", "white"):
        raise InputError("a picture does not say which shade is material: give `solid` as black or white")
    return 1 - brightness if shade == "black" else brightness


def as_picture(design: Floats) -> bytes:
    """Return a design as a PNG, with black for solid and 16-bit greys. A row is repeated to be visible."""
    from PIL import Image, PngImagePlugin

    fills = np.tile(design, (min(64, len(design) // 2), 1)) if design.ndim == 1 else design
    depth = np.uint8 if np.isin(fills, (0, 1)).all() else np.uint16
    tags, content = PngImagePlugin.PngInfo(), io.BytesIO()
    tags.add_text(_SOLID_TAG, "black")
    Image.fromarray(np.rint((1 - fills) * np.iinfo(depth).max).astype(depth)).save(
        content, "PNG", pnginfo=tags
    )
    return content.getvalue()
