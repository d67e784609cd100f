"""The paths that timelines give, which may be URLs and may come from another system."""

import re
from pathlib import Path
from urllib.parse import unquote


def convert_url_to_path(url: str) -> Path:
    """A URL of another scheme than file: gives a relative path, whose name can be searched for."""
    if match := re.match(r"file:(?://(?:localhost)?(?=/))?", url, re.IGNORECASE):
        url = re.sub(r"^/+(?=[A-Za-z]:)", "", unquote(url[match.end() :], errors="surrogateescape"))
    return Path(url.replace("\\", "/"))
