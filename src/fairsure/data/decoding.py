"""This module turns the content of an image file into the picture that a person would see."""

from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_MEGABYTES = 100
MAX_MEGAPIXELS = 50
MAX_ASPECT_RATIO = 100  # An encoder enlarges the short side, so a thin strip would become huge.
# Pillow knows further formats, but reads some of them, such as EPS, by running a program.
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM"]

# These phrases say why an image cannot be used.
MISSING = "no image, or no such file"
DAMAGED = f"an image that is damaged, or in none of the formats {', '.join(FORMATS)}"
TOO_LARGE = (
    f"an image past the limits of {MAX_MEGABYTES} MB, {MAX_MEGAPIXELS} megapixels, or sides of "
    f"{MAX_ASPECT_RATIO} to 1"
)
UNKNOWN_RANGE = "an image of 32-bit numbers, which do not say what is white"


class UnusableImageError(Exception):
    """An image cannot be used. Its one argument is one of the phrases above."""


def decode(content: bytes) -> "Image":
    """Return an image in 8-bit RGB, turned as its EXIF tag says, and on white if it is transparent.

    Its size is checked before any pixel is read. Of an animation, the first frame is taken.
    """
    from PIL import Image, ImageOps  # The small distribution lacks Pillow.

    try:
        with Image.open(BytesIO(content), formats=FORMATS) as stored:
            short_side, long_side = sorted(stored.size)
            is_too_thin = long_side > MAX_ASPECT_RATIO * short_side
            if is_too_thin or short_side * long_side > MAX_MEGAPIXELS * 1e6:
                raise UnusableImageError(TOO_LARGE)
            image = ImageOps.exif_transpose(stored)  # This reads the pixels.
    except UnusableImageError:
        raise
    except Image.DecompressionBombError as error:
        raise UnusableImageError(TOO_LARGE) from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers raise many types of error for a damaged file.
        raise UnusableImageError(DAMAGED) from error
    if image.mode in ("I", "F"):
        raise UnusableImageError(UNKNOWN_RANGE)
    if image.mode.startswith("I;16"):  # Pillow would turn all but the darkest greys to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
