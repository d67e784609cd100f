"""Convert subtitles and tags in legacy encodings to UTF-8. Valid UTF-8 is never changed."""

import re
from collections.abc import Iterable

import chardet

DEFAULT_CHARSET = "cp1252"
MIN_INVALID_BYTES = 4  # Fewer say too little about their encoding.
INVALID_BYTES = re.compile("[\udc80-\udcff]+")  # as the surrogateescape handler represents them


def _count_non_ascii(text: str) -> tuple[int, int]:
    """The numbers of valid multi-byte characters and of invalid bytes."""
    invalid_count = sum(map(len, INVALID_BYTES.findall(text)))
    return sum(not character.isascii() for character in text) - invalid_count, invalid_count


def detect_charset(texts: Iterable[bytes]) -> str | None:
    """The encoding of those `texts` that are not valid UTF-8, or None if all are valid."""
    decoded = (text.decode(errors="surrogateescape") for text in texts)
    if not (invalid := "\n".join(filter(INVALID_BYTES.search, decoded))):
        return None
    valid_count, invalid_count = _count_non_ascii(invalid)
    if invalid_count < MIN_INVALID_BYTES or valid_count > invalid_count:
        return DEFAULT_CHARSET
    sample = invalid.encode(errors="surrogateescape")
    charset = chardet.detect(sample, max_bytes=len(sample))["encoding"]
    return charset if charset and not charset.lower().startswith("utf-8") else DEFAULT_CHARSET


def decode_text(data: bytes, charset: str) -> str:
    """Decode as UTF-8, or else as `charset`. Mostly valid UTF-8 has only its bad bytes repaired."""
    text = data.decode(errors="surrogateescape")
    valid_count, invalid_count = _count_non_ascii(text)
    if invalid_count and (valid_count < invalid_count or charset != DEFAULT_CHARSET):
        return data.decode(charset, "replace")
    return INVALID_BYTES.sub(
        lambda match: match[0].encode(errors="surrogateescape").decode(charset, "replace"), text
    )
