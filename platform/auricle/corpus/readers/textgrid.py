"""Praat's TextGrid files. An interval with no text is a pause between stretches."""

from auricle.corpus.readers.cells import cell_text, read_bytes
from auricle.corpus.sheet import Sheet
from auricle.errors import UserError
from auricle.settings import to_text

SUFFIX = ".textgrid"
TIER = "tier"


def read(location: str, recording: str) -> Sheet:
    from praatio.utilities import errors, textgrid_io

    try:
        tiers = textgrid_io.parseTextgridStr(to_text(read_bytes(location)))["tiers"]
    except (errors.PraatioException, ValueError, LookupError, AttributeError) as error:
        raise UserError(
            f"{location} can't be read as a TextGrid: {error}. Save it from Praat as a text file."
        ) from None
    records = [
        {"file": recording, "start": str(start), "end": str(end), "label": cell_text(text), TIER: tier["name"]}
        for tier in tiers
        if tier["class"] == "IntervalTier"
        for start, end, text in tier["entries"]
    ]
    return Sheet.of_records(location, records, [None] * len(records))
