"""One pass over the records for the vocabulary's counts and a profile of the input."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from phenospark.arrays import changes, sum_by
from phenospark.records.block import CONTEXT_COLUMNS, Block
from phenospark.records.corpus import Corpus
from phenospark.tables import PROFILE

MAX_SECTIONS = 200
Profile = Counter[tuple[str, str | None]]


def take_census(corpus: Corpus) -> tuple[pa.Table, pa.Table]:
    """The count columns of `concepts`, sorted by id, and the `profile`."""
    counts, profiles = zip(*corpus.fold(_census), strict=True)
    total: Profile = sum(profiles, Counter())
    rare = [key for key, _ in total.most_common() if key[0] == "section" and key[1]][MAX_SECTIONS:]
    for key in rare:
        total["section", "(other)"] += total.pop(key)
    rows = [{"measure": measure, "value": value, "count": count} for (measure, value), count in total.most_common()]
    return sum_by(counts, ["cui"]).sort_by("cui"), PROFILE.from_rows(rows)


def _census(blocks: Iterator[Block]) -> tuple[pa.Table, Profile]:
    profile: Profile = Counter()

    def counted() -> Iterator[pa.Table]:
        yield _concept_counts(Block.empty())
        for block in blocks:
            profile.update(_profile(block))
            yield _concept_counts(block)

    return sum_by(counted(), ["cui"]), profile


def _concept_counts(block: Block) -> pa.Table:
    size, entries = len(block.concepts), block.entry_starts
    concept = block.concept[entries].astype(np.intp)

    def entropy(starts: np.ndarray) -> np.ndarray:
        counts = np.diff(starts, append=len(block))
        repeated = np.flatnonzero(counts > 1)
        counts = counts[repeated]
        return np.bincount(block.concept[starts[repeated]], counts * np.log(counts), size).astype(float)

    affirmed_so_far = np.r_[0, np.cumsum(block.affirmed, dtype=np.int32)]
    affirmed = np.diff(affirmed_so_far[np.r_[entries, len(block)]]) > 0
    columns = {
        "cui": block.concepts,
        "mentions": np.bincount(block.concept, minlength=size),
        "patients": np.bincount(concept, minlength=size),
        "affirmed_patients": np.bincount(concept[affirmed], minlength=size),
        "patient_entropy": entropy(entries),
        "note_entropy": entropy(np.flatnonzero(changes(block.concept, block.note))),
    }
    return pa.table(columns)


def _profile(block: Block) -> Profile:
    totals = {"patients": len(block.patients), "notes": len(block.notes), "mentions": len(block)}
    profile: Profile = Counter({("total", name): count for name, count in totals.items()})
    profile["note_date", None] = block.notes["note_date"].null_count
    uses = np.bincount(block.context, minlength=len(block.contexts))
    for column in CONTEXT_COLUMNS:
        counts = sum_by([pa.table({"value": block.contexts[column].cast(pa.string()), "count": uses})], ["value"])
        profile.update({(column, row["value"]): row["count"] for row in counts.to_pylist()})
    return profile


def profile_counts(profile: pa.Table) -> Profile:
    return Counter({(row["measure"], row["value"]): row["count"] for row in profile.to_pylist()})


def never_assessed(profile: pa.Table) -> list[str]:
    counts = profile_counts(profile)
    checks = {"negated": "negation", "experiencer": "family history"}
    return [name for column, name in checks.items() if counts[column, None] == counts["total", "mentions"]]
