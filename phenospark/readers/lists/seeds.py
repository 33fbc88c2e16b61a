"""A list of seeds: one id a line, or a table of seed and phenotype."""

from phenospark.readers.files.delimited import find_header
from phenospark.readers.files.layout import Layout
from phenospark.readers.files.saved import in_memory, is_binary, sheets, unpacked
from phenospark.readers.files.sources import BOM, Source, reading
from phenospark.readers.lists.reading import open_list, phenotype_key, read_list

SEEDS = Layout({"seed": ["cui", "seeds", "concept_id"], "phenotype": ["name"]}, ["seed"])


def _with_header(source: Source, layout: Layout) -> Source:
    """A bare list, one item a line, is a table of one column."""
    with reading(source):
        pages = sheets(source)
    if not pages or any(is_binary(page) or find_header(page, layout).header for page in pages):
        return source
    return in_memory(source, f"{layout.required[0]}\n".encode() + unpacked(pages[0]).removeprefix(BOM))


def read_seeds(path: str) -> dict[str, list[str]]:
    seeds: dict[str, tuple[str, list[str]]] = {}
    for row in read_list(_with_header(open_list(path), SEEDS), SEEDS):
        name = row.get("phenotype") or row["seed"]
        seeds.setdefault(phenotype_key(name), (name, []))[1].append(row["seed"])
    return {name: list(dict.fromkeys(ids)) for name, ids in seeds.values()}
