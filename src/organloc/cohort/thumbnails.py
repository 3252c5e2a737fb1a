"""The small picture of each row. Every row gets one, so that asking for the page later rereads nothing."""

import base64
import io
from typing import Any

from organloc.export.picture import CORONAL, busiest_position, draw_view

PIXELS, QUALITY = 144, 55


def thumbnail(result: Any) -> str:
    """As WebP, in base64."""
    if result.task == "ct":
        size = result.working_image.box.size
        picture = draw_view(result, CORONAL, busiest_position(result, 1), max(size[0], size[2]) / PIXELS)
    else:
        from organloc.export.scout_picture import draw_scouts

        picture = draw_scouts(result)
    picture.thumbnail((2 * PIXELS, PIXELS))
    encoded = io.BytesIO()
    picture.save(encoded, "WEBP", quality=QUALITY, method=0)
    return base64.b64encode(encoded.getvalue()).decode()
