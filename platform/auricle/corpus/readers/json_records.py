"""JSON Lines, or one JSON list of objects."""

import json

from auricle.corpus.readers.cells import RawRows, record_rows


def read(text: str) -> RawRows:
    text = text.strip()
    if not text.startswith("["):
        text = "[" + ",\n".join(filter(str.strip, text.split("\n"))) + "]"
    return record_rows(json.loads(text))
