"""Pictures that a dataset stores as the bytes of a file."""

import io

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..values._convert import AnyArray

# Pillow would hand some other formats to a program, as it does PostScript to Ghostscript.
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF")


def decode(data: bytes) -> AnyArray:
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"a picture is none of {', '.join(_FORMATS)}") from None
    ImageOps.exif_transpose(image, in_place=True)
    picture = np.asarray(image.convert("L") if image.mode == "1" else image)
    return picture.astype(picture.dtype.newbyteorder("="), copy=False)
