"""`report`: one HTML file, from the stored aggregates of the current run. They are masked here, before it sees them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import strings
from phenospark.associations import statistics
from phenospark.config import Settings
from phenospark.errors import InputError
from phenospark.phenotyping.cohorts.studies import attrition
from phenospark.phenotyping.methods import METHODS
from phenospark.pipeline.cohorts.ledger import stored_ledger
from phenospark.pipeline.runs.stored import Stored
from phenospark.readers.knowledge.predicates import SYMMETRIC
from phenospark.report.masked import Vocabulary, by_phenotype
from phenospark.report.masked.accuracy import masked_accuracy, masked_sheet
from phenospark.report.masked.cohorts import Scale, masked_cohort
from phenospark.report.masked.graphs import ROLE_PREDICATES, Triple, ends_of, masked_graph
from phenospark.report.masked.links import Links, masked_links
from phenospark.report.masked.records import masked_checks, masked_round, masked_sizes, masked_steps
from phenospark.report.page import Cohorts, CohortView, Report, report_page
from phenospark.review.agreement import rounds
from phenospark.review.ledger import Ledger
from phenospark.spark.kernels import Tables
from phenospark.store.files import write_file
from phenospark.store.store import Store, open_store
from phenospark.tables import Table, schema_of
from phenospark.tables.associations import ASSOCIATIONS
from phenospark.tables.cohorts import TALLIES
from phenospark.tables.counts import profile_counts, tally_counts
from phenospark.tables.inputs import CONCEPTS, KNOWLEDGE, PROFILE
from phenospark.tables.nights import CHECKS, HISTORY
from phenospark.tables.reviews import CURVES, METRICS

MAX_PAIRS = 20_000
TRIPLES = schema_of("subject string, predicate string, object string")
CONSEQUENCES = {
    "negation": "a denial counts as a mention",
    "family history": "a relative's illness can count as the patient's",
}
# Per reason for leaving a patient out, the columns of the mentions that can give it.
MARKED_BY = {"family": ["experiencer"], "negated": ["negated"], "uncertain": ["certainty", "temporality"]}
Sections = dict[str, Stored]


def report(settings: Settings, to: str, run: str | None = None, cautions: Sequence[str] = ()) -> list[str]:
    store = open_store(settings.store, run=run)
    manifest = store.current()
    sections = {name: Stored(store, section) for name, section in manifest.sections.items()}
    if not sections.keys() & {"cohorts", "associations"}:
        raise InputError(f"{store.name} has nothing to report yet: run `label`, `nightly` or `associate` first")
    ledger = stored_ledger(store, manifest.sections.get("review"))
    page = report_page(masked_report(manifest.run, sections, ledger, [*cautions, *held_cautions(store, manifest.run)]))
    write_file(to, page.encode(), private=False)
    return [f"report: {to}"]


def held_cautions(store: Store, run: str) -> list[str]:
    """A caution, if a check is holding this run back, or the latest night."""
    published, latest = store.published(), max(store.runs())
    if run not in published:
        return ["This run has not been published: it is a trial, or a check is holding it back."]
    is_waiting = run == published[-1] and latest not in published and store.finished(latest)
    if is_waiting and store.manifest(latest).failed_checks:
        return ["A later night failed a check and was not published, so these cohorts may be out of date."]
    return []


def masked_report(run: str, sections: Sections, ledger: Ledger, cautions: list[str]) -> Report:
    unassessed = [
        f"The input for the {name} never assessed {missing}, so {CONSEQUENCES[missing]}."
        for name in ("cohorts", "associations")
        for missing in (sections[name].section.facts["never_assessed"] if name in sections else [])
    ]
    cohorts = _cohorts(sections, ledger) if "cohorts" in sections else None
    return Report(run, cohorts, _links(sections) if "associations" in sections else None, cautions + unassessed)


def _table(sections: Sections, section: str, table: Table) -> pa.Table:
    return sections[section].table_or_empty(table) if section in sections else table.empty()


def _cohorts(sections: Sections, ledger: Ledger) -> Cohorts:
    stored = sections["cohorts"]
    model, tallies, vocabulary = stored.model, stored.table(TALLIES), Vocabulary(stored.table(CONCEPTS))
    counts, stated, ledger = tally_counts(tallies), _stated(stored), ledger.about(model.seeds)
    method = METHODS[model.method]
    scale = Scale(method.bin_width, method.probabilities)
    nodes = by_phenotype(_weighed(model.nodes))
    edges = by_phenotype(model.edges.select(["phenotype", "src", "dst", "relation", "cosine", "kept"]))
    history = by_phenotype(stored.table(HISTORY).select(["phenotype", "day", "cohort", "restarts"]))
    metrics, curves = (by_phenotype(_table(sections, "cohort_metrics", table)) for table in (METRICS, CURVES))
    sheets = by_phenotype(_table(sections, "review_metrics", METRICS))
    behind = set(ledger.ahead_of(model.verdicts, model.names.to_pylist()))
    checks, own_checks = masked_checks(stored.table_or_empty(CHECKS).to_pylist()), defaultdict(list)
    for check in checks:
        own_checks[check.phenotype].append(check)
    reviews = defaultdict(list)
    for row in rounds(ledger):
        reviews[row["phenotype"]].append(masked_round(row))
    views = [
        CohortView(
            masked_cohort(fit, counts, vocabulary, scale),
            masked_graph(nodes[name], edges[name], vocabulary, stated),
            masked_accuracy(metrics[name], curves[name]),
            masked_sheet(sheets[name]),
            reviews[name],
            name in behind,
            own_checks[name],
            masked_sizes(history[name]),
        )
        for name, fit in zip(model.names.to_pylist(), model.phenotypes.to_pylist(), strict=True)
    ]
    studies = {name: masked_steps(steps) for name, steps in by_phenotype(attrition(model, tallies)).items()}
    return Cohorts(
        views,
        model.method,
        scale.has_probabilities,
        method.counts_every_mention,
        stored.section.facts.get("as_of"),
        _unassessed(stored),
        checks,
        studies,
    )


def _weighed(nodes: pa.Table) -> pa.Table:
    """Where there are notes and codes, a concept's influence is given for the kind in which it weighs more."""
    further = pc.max_element_wise(nodes["noted_weight"], nodes["coded_weight"]).fill_null(0)
    return nodes.select(["phenotype", "cui", "name", "role"]).append_column(
        "influence", pc.add(nodes["influence"], further)
    )


def _unassessed(stored: Stored) -> list[str]:
    profile = profile_counts(stored.table(PROFILE))
    return [
        reason
        for reason, columns in MARKED_BY.items()
        if all(profile[column, None] == profile["total", "mentions"] for column in columns)
    ]


def _stated(stored: Stored) -> set[Triple]:
    """The knowledge's triples behind the edges whose direction does not follow from their relation or role."""
    model, known_roles = stored.model, strings(list(ROLE_PREDICATES))
    nodes = model.nodes.filter(pc.field("role").isin(known_roles)).select(["phenotype", "cui"])
    edges = model.edges.filter(pc.field("kept") & pc.field("relation").is_valid())
    edges = edges.filter(~pc.field("relation").isin(strings(sorted(SYMMETRIC)))).select(["phenotype", "src", "dst"])
    edges = edges.join(nodes, ["phenotype", "src"], ["phenotype", "cui"], "left anti")
    pairs = {ends_of(edge["src"], edge["dst"]) for edge in edges.to_pylist()}
    if not (pairs and stored.has(KNOWLEDGE)):
        return set()
    wanted = strings(["|".join(ends) for pair in pairs for ends in (pair, pair[::-1])])

    def kernel(tables: Tables) -> Tables:
        for rows in tables:
            is_wanted = pc.is_in(pc.binary_join_element_wise(rows["subject"], rows["object"], "|"), wanted)
            yield rows.filter(is_wanted).select(TRIPLES.names)

    return set(zip(*stored.collected(KNOWLEDGE, kernel, TRIPLES).to_pydict().values(), strict=True))


def _links(sections: Sections) -> Links:
    def measure(cells: np.ndarray) -> dict[str, np.ndarray]:
        return statistics.disproportionality(cells, 0.95) | {"mi": statistics.mutual_information(cells)}

    stored = sections["associations"]
    concepts = _table(sections, "associations" if stored.has(CONCEPTS) else "input", CONCEPTS)
    table, pairs = stored.section.tables[ASSOCIATIONS.name], stored.first_rows(ASSOCIATIONS, MAX_PAIRS)
    return masked_links(pairs, table.facts, Vocabulary(concepts), measure, table.rows > MAX_PAIRS)
