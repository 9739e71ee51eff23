"""Reads a report's page."""

import base64
import io
import re

from PIL import Image


def pictures(folder):
    page = (folder / "index.html").read_text(encoding="utf-8")
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(source.startswith("data:image/") for source in sources)
    return page, [Image.open(io.BytesIO(base64.b64decode(source.split(",")[1]))) for source in sources]
