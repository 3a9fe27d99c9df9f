"""Excel workbooks."""

import io
import zipfile

from auricle.corpus.readers.cells import (
    FILE_COLUMNS,
    HEADER_WITHIN_ROWS,
    MAX_TABLE_BYTES,
    RawRows,
    cell_text,
    is_media,
    simplify,
    within_limit,
)
from auricle.errors import UserError


def read(content: bytes, location: str) -> RawRows:
    import openpyxl

    unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
    within_limit(unpacked, MAX_TABLE_BYTES, "bytes", location)
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)

    def lists_files(page: "openpyxl.worksheet.worksheet.Worksheet") -> bool:
        top = page.iter_rows(max_row=HEADER_WITHIN_ROWS, values_only=True)
        return any(simplify(text := cell_text(cell)) in FILE_COLUMNS or is_media(text) for row in top for cell in row)

    pages = [page for page in book.worksheets if page.sheet_state == "visible" and lists_files(page)]
    if len(pages) > 1:
        names = ", ".join(page.title for page in pages)
        raise UserError(f"{location} lists recordings on several sheets ({names}). Put them on one.")
    page = (pages or book.worksheets)[0]
    page.reset_dimensions()  # some programs store a wrong size
    return enumerate(page.iter_rows(values_only=True), 1)
