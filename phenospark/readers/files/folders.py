"""Columns that a file has in its path, as Hive writes a partitioned table."""

import re
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.csv
import pyarrow.orc

from phenospark.readers.files.layout import Layout
from phenospark.readers.files.sources import Source


def folder_columns(path: str) -> dict[str, str | None]:
    """Hive keeps a partition column in the path, as name=value."""
    pairs = re.findall(r"/([^/=]+)=([^/]*)(?=/)", path)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}


def from_folders(source: Source, layout: Layout, header: list[str]) -> dict[str, str | None]:
    """Those of our columns that the file's path gives, each with its value."""
    folders = {name: value for name, value in folder_columns(source.file.path).items() if name not in header}
    if not folders:
        return {}
    names, own = [*header, *folders], layout.match(header)
    places = layout.match(names)
    return {ours: folders[names[place]] for ours, place in places.items() if place >= len(header) and ours not in own}


def with_constants(table: pa.Table, constants: dict[str, str | None]) -> pa.Table:
    for name, value in constants.items():
        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table
