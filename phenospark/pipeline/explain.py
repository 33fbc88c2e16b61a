"""`explain`: why one patient has each label."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import grouped, strings
from phenospark.config import Settings
from phenospark.errors import InputError
from phenospark.phenotyping.cohorts.rows import cohort_rows, excluded_rows, label_rows
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.scoring.evidence import evidence_of
from phenospark.phenotyping.scoring.labelling import score_rows
from phenospark.phenotyping.scoring.origins import dated_sources
from phenospark.phenotyping.scoring.scorer import scorers
from phenospark.pipeline.runs.opt_outs import opt_out_for
from phenospark.pipeline.runs.stored import Stored
from phenospark.pipeline.summary import aligned
from phenospark.readers.cells.ids import ids
from phenospark.report.patient import DOUBT_WORDS, patient_page
from phenospark.store.files import write_file
from phenospark.store.store import open_store
from phenospark.tables.inputs import CONCEPTS

MAX_WITHOUT_EVIDENCE = 20
BASES = {"inferred": " by inference", "possible": ", but possibly a case", "reviewed": " by chart review"}


def explain(settings: Settings, patient: str, phenotypes: Sequence[str] = (), to: str | None = None) -> list[str]:
    stored = Stored.current(open_store(settings.store, settings.group), "cohorts")
    model, record = stored.model_of(phenotypes), stored.records_of(wanted := ids(strings([patient])))
    if not len(record.notes) or opt_out_for(stored.store, settings).covers(wanted)[0]:
        raise InputError("the store has no such patient. Ids are text, so leading zeros count")
    [scores] = score_rows(record, model)
    parts = dict(grouped(pa.concat_tables(evidence_of(record, model)), "phenotype"))
    reasons = {row["phenotype"]: row["reason"] for row in excluded_rows(scores, model).to_pylist()}
    qualified = {row["phenotype"]: row["first_qualified"] for row in cohort_rows(scores, model).to_pylist()}
    cutoffs = dict(zip(model.names.to_pylist(), model.column("cutoff"), strict=True))
    [scorer] = scorers(record, model)
    dated = dated_sources(scorer)
    explained = [
        row
        | {
            "cutoff": cutoffs[row["phenotype"]],
            "parts": [part | {"sources": dated.get(part["cui"], [])} for part in parts[row["phenotype"]].to_pylist()],
            "excluded": reasons.get(row["phenotype"]),
            "first_qualified": qualified.get(row["phenotype"]),
        }
        for row in (
            pa.concat_tables(label_rows(scores, model))
            .sort_by([("label", "descending"), ("score", "descending")])
            .to_pylist()
        )
        if len(cutoffs) <= MAX_WITHOUT_EVIDENCE or len(parts[row["phenotype"]]) > 1 or row["phenotype"] in reasons
    ]
    lines = []
    for one in explained:
        chance = "" if one["probability"] is None else f", probability {one['probability']:.2f}"
        doubt = DOUBT_WORDS.get(one["excluded"], one["excluded"])
        why = f" (the disease is mentioned, but {doubt})" if doubt not in (None, "reviewed") else ""
        why += "; later notes speak against its review, so read the chart again" if one["review_again"] else ""
        basis = BASES.get(one["basis"], "")
        headline = (
            f"{one['phenotype']}: {'in' if one['label'] else 'not in'} the cohort{basis}{why};"
            f" score {one['score']:.3f}, cutoff {one['cutoff']:.3f}{chance}"
        )
        table = aligned(["adds", "concept", "name", "from", "notes"], list(map(_row, one["parts"])), most=None)
        lines += [headline, table, *_weights_by_kind(model, one["phenotype"]), ""]
    if to:
        page = patient_page(patient, explained, record.to_mentions(stored.table(CONCEPTS)), model.nodes)
        write_file(to, page.encode(), stored.store.files.group)
        lines.append(f"page: {to} (it names the patient: do not pass it around)")
    return lines or ["no phenotype has any evidence for this patient"]


def _row(part: dict[str, Any]) -> list[str]:
    notes = " ".join((part["note_ids"] or [])[:5])
    return [f"{part['contribution']:+.3f}", part["cui"] or "", part["name"], ", ".join(part["sources"]), notes]


def _weights_by_kind(model: Model, phenotype: str) -> list[str]:
    seed = model.nodes.filter((pc.field("phenotype") == phenotype) & (pc.field("role") == "seed")).to_pylist()[0]
    if seed["noted_weight"] is None:
        return []
    noted, coded = (seed["influence"] + seed[name] for name in ("noted_weight", "coded_weight"))
    return [f"Where a record has both notes and codes, the name adds {noted:.2f} in a note and {coded:.2f} as a code."]
