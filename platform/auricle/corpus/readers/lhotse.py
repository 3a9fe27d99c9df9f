"""Lhotse's manifests of recordings, supervisions and cuts, as one record for each stretch."""

from typing import Any

from auricle.errors import UserError

Record = dict[str, Any]
_PLACEMENT = ("id", "recording_id", "start", "duration", "channel", "alignment", "custom")


def is_supervision(record: Record) -> bool:
    return {"id", "recording_id", "start", "duration"} <= record.keys() and not {"file", "path"} & record.keys()


def is_cut_or_recording(record: Record) -> bool:
    return str(record.get("type")).endswith("Cut") or {"sources", "sampling_rate"} <= record.keys()


def is_any(record: Record) -> bool:
    return is_supervision(record) or is_cut_or_recording(record)


def supervised(supervisions: list[Record], recordings: list[Record], location: str) -> list[Record]:
    by_id = {recording["id"]: recording for recording in recordings}
    for supervision in supervisions:
        if supervision["recording_id"] not in by_id:
            raise UserError(
                f"{location} names the recording {supervision['recording_id']!r}, which its manifest lacks. Add it."
            )
    return _mixable([_stretch(one, by_id[one["recording_id"]], 0.0, location) for one in supervisions], location)


def cuts(records: list[Record], location: str) -> list[Record]:
    rows = []
    for cut in records:
        if "sources" in cut:
            rows.append({"file": _file(cut, None, location), "id": cut["id"]})
        elif "recording" not in cut:
            raise UserError(
                f"{location}: the {cut['type']} {cut['id']!r} is no stretch of one file. Save its audio first."
            )
        else:
            # A supervision's times start from its cut, and it may reach outside.
            for one in cut.get("supervisions") or [{key: cut.get(key) for key in ("id", "duration", "channel")}]:
                start = max(0, one.get("start", 0))
                inside = {
                    "start": start,
                    "duration": min(cut["duration"], one.get("start", 0) + one["duration"]) - start,
                }
                rows.append(_custom(cut) | _stretch(one | inside, cut["recording"], cut["start"], location))
    return _mixable(rows, location)


def _custom(record: Record) -> Record:
    return {name: value for name, value in (record.get("custom") or {}).items() if not isinstance(value, dict)}


def _stretch(supervision: Record, recording: Record, offset: float, location: str) -> Record:
    start, channel = offset + supervision["start"], supervision.get("channel")
    described = {name: value for name, value in supervision.items() if name not in _PLACEMENT} | _custom(supervision)
    times = {"start": round(start, 6), "end": round(start + supervision["duration"], 6)}
    return described | {
        "file": _file(recording, channel, location),
        **times,
        "id": supervision["id"],
        "channel": channel,
    }


def _file(recording: Record, channel: int | list[int] | None, location: str) -> str:
    wanted = set(channel if isinstance(channel, list) else [channel])
    sources = [one for one in recording["sources"] if channel is None or wanted & set(one["channels"])]
    if len(sources) != 1 or sources[0]["type"] not in ("file", "url") or recording.get("transforms"):
        raise UserError(
            f"{location}: the recording {recording['id']!r} comes from a command, a transform or several files. "
            "Auricle runs no commands. Save it as one file, and list that."
        )
    return sources[0]["source"]


def _mixable(rows: list[Record], location: str) -> list[Record]:
    """A file's channels are averaged, which would put two sides of a call into each stretch."""
    channels: dict[str, object] = {}
    for row in rows:
        if channels.setdefault(row["file"], channel := row.pop("channel", None)) != channel:
            raise UserError(
                f"{location} labels the channels of {row['file']} apart. Save each channel as its own file."
            )
    return rows
