"""JSON Lines, as NeMo and Lhotse write them, and JSON as a list of records or as records under their keys."""

import json
import re
from typing import Any

from auricle.corpus.locate import base_name, is_media, join, kind_of, parent
from auricle.corpus.names import FILE_COLUMNS, simplify
from auricle.corpus.readers import lhotse
from auricle.corpus.readers.cells import MAX_ROWS, RawRows, read_bytes, record_rows, within_limit
from auricle.corpus.readers.embedded import unpacked
from auricle.errors import UserError
from auricle.settings import to_text

Record = dict[str, Any]
_ROOT = re.compile(r"^(\{\w+\}|\$\w+)/")  # SpeechBrain's {data_root}


def read(location: str) -> RawRows:
    records = _records(location)
    if records and lhotse.is_supervision(records[0]):
        records = lhotse.supervised(records, _recordings_beside(location), location)
    elif records and lhotse.is_cut_or_recording(records[0]):
        records = lhotse.cuts(records, location)
    return record_rows(list(map(_flat, records)), location)


def _records(location: str) -> list[Record]:
    text = to_text(read_bytes(location)).strip()
    first, end = json.JSONDecoder().raw_decode(text)
    if end == len(text):
        records = _in_document(first)
    else:
        within_limit(text.count("\n"), MAX_ROWS, "rows", location)
        records = json.loads("[" + ",\n".join(filter(str.strip, re.split(r"[\r\n]", text))) + "]")
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("each record must be an object")
    return records


def _in_document(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    if all(isinstance(column, dict) and column and all(map(str.isdecimal, column)) for column in values):
        # As pandas writes a table by default.
        return [{name: column.get(row) for name, column in document.items()} for row in values[0]] if values else []
    files = [value for key, value in document.items() if simplify(key) in FILE_COLUMNS]
    if files and all(isinstance(column, list) for column in values):
        return [dict(zip(document, cells)) for cells in zip(*values, strict=True)]
    if any(isinstance(value, str) for value in files) or lhotse.is_any(document):
        return [document]
    if all(isinstance(record, dict) for record in values):
        return [{"key": key, **record} for key, record in document.items()]
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:  # such as {"data": [...]}
        return lists[0]
    if lists:
        names = [key for key, value in document.items() if value in lists]
        return [{"split": name, **record} for name in names for record in document[name]]
    return [{"key": key, "label": label} for key, label in document.items()]


def _recordings_beside(location: str) -> list[Record]:
    name = base_name(location).replace("supervisions", "recordings")
    beside = join(parent(location), name)
    if name == base_name(location) or kind_of(beside) != "file":
        raise UserError(
            f"{location} holds Lhotse's supervisions, which name no files. Put their recordings' manifest beside it, "
            "with `recordings` for `supervisions` in its name, or give a manifest of cuts."
        )
    return _records(beside)


def _flat(record: Record) -> Record:
    """An inner object's fields become columns."""
    flat: Record = {}
    for name, value in record.items():
        value = unpacked(value)
        if isinstance(value, dict) and "path" not in value:
            flat |= {inner if inner not in record else f"{name}.{inner}": one for inner, one in value.items()}
        else:
            flat[name] = _ROOT.sub("", value) if isinstance(value, str) and is_media(value) else value
    return flat
