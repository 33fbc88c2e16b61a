"""Which sources the evidence came from."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from phenospark.arrays import flags, strings, to_lists
from phenospark.phenotyping.scoring.scorer import Scorer

UNNAMED = "notes"


def _counted_by_source(scorer: Scorer) -> Iterator[tuple[str, sparse.csr_array]]:
    """Each source's name, and notes by concepts: above 0 where it has a mention that counted."""
    bags, codebook = scorer.bags, scorer.bags.records.codebook
    names, counted = codebook.contexts["source"].fill_null(UNNAMED), scorer.method.counted_by_note(bags, scorer.model)
    counting = codebook.affirmed | scorer.method.counts_every_mention
    for name in pc.unique(names).sort().to_pylist():
        yield name, bags.by_note(counting & flags(pc.equal(names, name))).multiply(counted)


def sources_behind(scorer: Scorer, patient: np.ndarray, column: np.ndarray) -> pa.Array:
    """For each pair of a patient and a concept, a list of names."""
    if not len(patient):
        return pa.array([], pa.list_(pa.string()))
    found = {name: scorer.bags.total(notes)[patient, column] > 0 for name, notes in _counted_by_source(scorer)}
    pair, source = np.column_stack(list(found.values())).nonzero()
    return to_lists(strings(found).take(source), np.searchsorted(pair, np.arange(len(patient) + 1)))


def dated_sources(scorer: Scorer) -> dict[str, list[str]]:
    """For one patient: per concept, each source with its days, by which a code can be found again."""
    days, described = scorer.bags.records.notes["note_date"], defaultdict(list)
    for name, notes in _counted_by_source(scorer):
        note, column = notes.nonzero()
        for one in np.unique(column):
            dated = sorted(pc.unique(days.take(note[column == one])).drop_null().to_pylist())
            when = f"{dated[0]} to {dated[-1]}, {len(dated)} days" if dated[1:] else "".join(map(str, dated))
            described[scorer.model.concepts[one].as_py()].append(f"{name} ({when})" if when else name)
    return described
