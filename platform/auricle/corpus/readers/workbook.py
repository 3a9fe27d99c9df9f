"""Excel workbooks."""

import io
import re
import zipfile
from typing import Any

from auricle.corpus.locate import is_media
from auricle.corpus.names import FILE_COLUMNS, simplify
from auricle.corpus.readers.cells import (
    HEADER_WITHIN_ROWS,
    MAX_TABLE_BYTES,
    UNCOMPUTED,
    RawRows,
    cell_text,
    within_limit,
)
from auricle.errors import UserError

_MERGED, _FORMULA = re.compile(rb"<(?:\w+:)?mergeCell "), re.compile(rb"<(?:\w+:)?f[ >]")
# A program that leaves formulas for Excel to compute stores 0 or nothing, and asks for this.
_NEVER_COMPUTED = re.compile(rb'fullCalcOnLoad="(1|true)"')


def read(content: bytes, location: str) -> RawRows:
    import openpyxl

    archive = zipfile.ZipFile(io.BytesIO(content))
    within_limit(sum(member.file_size for member in archive.infolist()), MAX_TABLE_BYTES, "bytes", location)
    markup = b"".join(archive.read(name) for name in archive.namelist() if name.startswith("xl/work"))
    page = _page(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True), location)
    rows = [list(cells) for cells in page.iter_rows(values_only=True)]
    if _FORMULA.search(markup):
        formulas = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[page.title]
        _mark_uncomputed(rows, page, formulas, bool(_NEVER_COMPUTED.search(markup)))
    if _MERGED.search(markup):  # only a workbook that is loaded whole lists them
        for span in openpyxl.load_workbook(io.BytesIO(content))[page.title].merged_cells.ranges:
            for cells in rows[span.min_row : span.max_row]:
                cells += [None] * (span.min_col - len(cells))
                cells[span.min_col - 1] = next(iter(rows[span.min_row - 1][span.min_col - 1 :]), None)
    return enumerate(rows, 1)


def _page(book: Any, location: str) -> Any:
    def lists_files(page: Any) -> bool:
        top = page.iter_rows(max_row=HEADER_WITHIN_ROWS, values_only=True)
        return any(simplify(text := cell_text(cell)) in FILE_COLUMNS or is_media(text) for row in top for cell in row)

    for page in book.worksheets:
        page.reset_dimensions()  # some programs store a wrong size
    visible = [page for page in book.worksheets if page.sheet_state == "visible"] or book.worksheets
    pages = list(filter(lists_files, visible))
    if len(pages) > 1:
        names = ", ".join(page.title for page in pages)
        raise UserError(f"{location} lists recordings on several sheets ({names}). Put them on one.")
    return (pages or visible)[0]


def _mark_uncomputed(rows: list[list[object]], stored: Any, formulas: Any, never_computed: bool) -> None:
    formulas.reset_dimensions()
    for cells, results, written in zip(rows, stored.iter_rows(), formulas.iter_rows()):
        for at, (result, cell) in enumerate(zip(results, written)):
            has_none = result.value is None and result.data_type == "n"  # an empty text is a result
            if cell.data_type == "f" and (has_none or (never_computed and not result.value)):
                cells[at] = UNCOMPUTED
