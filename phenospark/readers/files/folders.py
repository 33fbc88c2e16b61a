"""A file's columns: its own, and those in its path, where Hive keeps a table's partition columns as name=value."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from phenospark.readers.files.layout import Layout, squeezed
from phenospark.readers.files.sources import Source

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class FileColumns(NamedTuple):
    """Both go by our names."""

    places: dict[str, int]  # in the file's header
    constants: dict[str, str | None]  # from its folders

    @classmethod
    def of(cls, source: Source, layout: Layout, header: Sequence[str]) -> "FileColumns":
        """The file is refused unless they fit the layout."""
        folders = folder_columns(source.file.path, layout, header)
        names = [*header, *folders]
        found = layout.select(names, source.error)
        watched = [names[place] for place in layout.watched(names) if place >= len(header)]
        layout.check({name: [folders[name]] for name in watched}, source.error)
        return cls(
            {ours: place for ours, place in found.items() if place < len(header)},
            {ours: folders[names[place]] for ours, place in found.items() if place >= len(header)},
        )

    def with_constants(self, table: pa.Table) -> pa.Table:
        for name, value in self.constants.items():
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
        return table


def folder_columns(path: str, layout: Layout, header: Sequence[str]) -> dict[str, str | None]:
    """Those that add to the file's own. A folder `date=2024-05-06` may be the day of an export, and not of its rows."""
    own, folders = layout.match(header), {}
    for name, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", path):
        as_ours = {ours for ours, place in layout.match([*header, name]).items() if place == len(header)}
        if squeezed(name) not in map(squeezed, header) and as_ours.isdisjoint(own):
            folders[name] = None if value == HIVE_NULL else unquote(value)
    return folders
