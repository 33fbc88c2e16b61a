"""The store's ledger of chart review, and bringing a model up to date with it and with the user's aims."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import grouped, strings
from phenospark.config.phenotypes import Aim
from phenospark.errors import InputError
from phenospark.mentions.records import Corpus
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.refitting.panel import PANEL, panel_of
from phenospark.phenotyping.refitting.refit import label_free, refitted
from phenospark.pipeline.runs.cache import digest
from phenospark.pipeline.runs.run import Run
from phenospark.pipeline.runs.stored import Stored
from phenospark.pipeline.runs.workspace import Workspace, log
from phenospark.review.ledger import Ledger
from phenospark.store.manifest import Section
from phenospark.store.store import Store
from phenospark.tables.reviews import DISAGREEMENTS, REVIEW, VERDICTS

MAX_VERDICTS = 100_000
AIM_COLUMNS = ("aim", "aim_value", "aim_from")


def stored_ledger(store: Store, section: Section | None) -> Ledger:
    if not section:
        return Ledger()
    aims = {name: Aim(*aim) for name, aim in section.facts.get("aims", {}).items()}
    key, verdicts = map(Stored(store, section).table_or_empty, (REVIEW, VERDICTS))
    return Ledger(key, verdicts, aims)


def ledger_of(work: Workspace) -> Ledger:
    """Without those who have opted out. Only a store has one."""
    ledger = stored_ledger(work.store, work.earlier("review")) if isinstance(work, Run) else Ledger()
    return replace(ledger, key=_remaining(work, ledger.key), verdicts=_remaining(work, ledger.verdicts))


def _remaining(work: Workspace, rows: pa.Table) -> pa.Table:
    return rows.filter(~work.opt_out.covers(rows["patient_id"])) if len(rows) else rows


def ledger_key(work: Workspace) -> str:
    """For the fingerprint of a stage that depends on the ledger."""
    ledger = ledger_of(work)
    return digest(ledger.verdicts.drop_columns("patient_id").sort_by("entry").to_pydict(), ledger.aims)


def publish_ledger(run: Run, ledger: Ledger) -> None:
    if len(ledger.verdicts) > MAX_VERDICTS:
        raise InputError(f"a store holds at most {MAX_VERDICTS:,} verdicts, and this would make it more")
    tables = {REVIEW: ledger.key, VERDICTS: ledger.verdicts, DISAGREEMENTS: ledger.disagreements()}
    for table, rows in tables.items():
        run.keep(table, rows)
    run.publish({"review": run.section([table.name for table in tables], aims=ledger.aims)}, ["review"])


def outdated(work: Workspace, model: Model) -> dict[str, str]:
    """The phenotypes whose verdicts or aim are not those that the model has taken in, each with the reason."""
    ledger = ledger_of(work).about(model.seeds)
    aims = _aims(work, model, ledger)
    moved = [
        fit["phenotype"] for fit in model.phenotypes.to_pylist() if not aims[fit["phenotype"]].items() <= fit.items()
    ]
    behind = ledger.ahead_of(_remaining(work, model.verdicts), model.names.to_pylist())
    return dict.fromkeys(moved, "cutoff changed") | dict.fromkeys(behind, "chart review")


def _aims(work: Workspace, model: Model, ledger: Ledger) -> dict[str, dict[str, Any]]:
    """The config's, else the one given to `review`. A job that is not given a phenotype keeps its config's."""
    listed, found = {one.name: one.aim for one in work.settings.phenotypes}, {}
    for name, kind, value, source in zip(
        *model.phenotypes.select(["phenotype", *AIM_COLUMNS]).to_pydict().values(), strict=True
    ):
        own = listed.get(name, Aim(kind, value) if source == "config" else None)
        aim = (*own, "config") if own else (*ledger.aims[name], "review") if name in ledger.aims else (None,) * 3
        found[name] = dict(zip(AIM_COLUMNS, aim, strict=True))
    return found if model.method == "calibrated" else {name: {} for name in found}


def check_aims(method: str, aims: Sequence[Aim | None]) -> None:
    if any(aims) and method != "calibrated":
        raise InputError(f"a phenotype's cutoff or target needs the method calibrated, since {method} is not refitted")


def updated(work: Workspace, corpus: Corpus, model: Model) -> Model:
    """With its outdated phenotypes refitted, each from its label-free form: the order of the rounds is no matter."""
    check_aims(model.method, [one.aim for one in work.settings.phenotypes])
    everything = ledger_of(work)
    ledger = everything.about(model.seeds)
    if aside := len(everything.verdicts) - len(ledger.verdicts):
        log.warning("%s verdicts are set aside: their phenotype has none of the seeds that it had then", f"{aside:,}")
    if not (names := list(outdated(work, model))):
        return model
    aims, verdicts = _aims(work, model, ledger), ledger.settled().filter(pc.field("phenotype").isin(strings(names)))
    model = label_free(model, names)
    panel = PANEL.empty_table()
    if len(verdicts):
        read = replace(model.only([name for name, _ in grouped(verdicts, "phenotype")]), verdicts=verdicts)
        with work.stage("refit"):
            panel = panel_of(corpus, read)
    model = refitted(model, panel, verdicts, {name: aims[name] for name in names})
    return replace(model, verdicts=pa.concat_tables([model.verdicts, verdicts]))
