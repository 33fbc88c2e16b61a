"""`report`: one HTML file, from the stored aggregates of the current run."""

import pyarrow as pa

from phenospark.config import Settings
from phenospark.errors import InputError
from phenospark.phenotyping.cohorts import total
from phenospark.pipeline.stored import Stored
from phenospark.report.cohort_views import CohortViews
from phenospark.report.masking import about
from phenospark.report.page import MAX_ASSOCIATIONS, association_views, report_page
from phenospark.store.files import write_file
from phenospark.store.store import open_store

CONSEQUENCES = {
    "negation": "a denial counts as a mention",
    "family history": "a relative's illness can count as the patient's",
}


def report(settings: Settings, to: str) -> list[str]:
    store = open_store(settings)
    manifest = store.current()
    sections = {name: Stored(store, section) for name, section in manifest.sections.items()}
    if not sections.keys() & {"cohorts", "associations"}:
        raise InputError(f"{store.root} has nothing to report yet: run `label`, `nightly` or `associate` first")

    def optional(section: str, table: str) -> pa.Table | None:
        return sections[section].table(table) if section in sections else None

    cautions = [
        f"The input for the {name} never assessed {missing}, so {CONSEQUENCES[missing]}."
        for name in ("cohorts", "associations")
        for missing in (sections[name].section.facts["never_assessed"] if name in sections else [])
    ]
    facts, phenotypes, associations = {"run": manifest.run, "cautions": cautions}, [], None
    if cohorts := sections.get("cohorts"):
        gold = (
            optional("cohort_metrics", "metrics"),
            optional("cohort_metrics", "curves"),
            optional("review_metrics", "metrics"),
        )
        views = CohortViews(
            cohorts.model, cohorts.table("tallies"), cohorts.table("history"), cohorts.table("concepts"), *gold
        )
        phenotypes, as_of = views.views(), cohorts.section.facts.get("as_of")
        patients = about(total(views.counts, phenotypes[0]["name"], "patients"))
        facts |= {"patients": patients, "method": cohorts.model.method, "as_of": f" as of {as_of}" if as_of else ""}
    if (found := optional("associations", "associations")) is not None:
        associations = association_views(found)
        facts["association_note"] = f"Only the {MAX_ASSOCIATIONS:,} strongest pairs are here." * (
            len(found) > MAX_ASSOCIATIONS
        )
    write_file(to, report_page(facts, phenotypes, associations).encode())
    return [f"report: {to}"]
