"""The review sheet. In a workbook every cell is text, so that no id loses a zero and nothing runs as a formula."""

import codecs
import io
import re

import pyarrow as pa
import pyarrow.csv

from phenospark.store.exports import defused


def sheet(header: list[str], rows: list[list[str]], workbook: bool) -> bytes:
    """The content of an .xlsx file, or else of a CSV file."""
    return _workbook(header, rows) if workbook else _csv(header, rows)


def _csv(header: list[str], rows: list[list[str]]) -> bytes:
    content = io.BytesIO()
    content.write(codecs.BOM_UTF8)  # or Excel takes it for its legacy encoding
    columns = [defused(pa.array(column)) for column in zip(*rows, strict=True)]
    pyarrow.csv.write_csv(pa.table(columns, header), content)
    return content.getvalue()


def _workbook(header: list[str], rows: list[list[str]]) -> bytes:
    import openpyxl
    from openpyxl.worksheet.datavalidation import DataValidation

    book = openpyxl.Workbook()
    page = book.active
    for row, cells in enumerate([header, *rows], 1):
        for column, value in enumerate(cells, 1):
            cell = page.cell(row, column, re.sub(r"[\x00-\x1f]", " ", value) or None)
            cell.data_type, cell.number_format = "s", "@"
    for letter, width in zip("ABCDEF", (14, 20, 24, 70, 12, 16), strict=True):
        page.column_dimensions[letter].width = width
    choices = DataValidation("list", '"yes,no,unsure"', allow_blank=True, sqref=f"E2:E{len(rows) + 1}")
    page.add_data_validation(choices)
    page.freeze_panes = "A2"
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()
