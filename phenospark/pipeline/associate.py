"""`associate`: find the associated pairs, and tell the direct ones from the indirect."""

from collections import Counter
from dataclasses import asdict

from phenospark.associations.cooccurrence import count_pairs
from phenospark.associations.network import Network
from phenospark.associations.selection import Selection
from phenospark.config import Settings
from phenospark.errors import InputError
from phenospark.pipeline import summary
from phenospark.pipeline.run import new_run
from phenospark.pipeline.stages import Stages, key_of
from phenospark.records.census import never_assessed, profile_counts

TABLES = ["associations", "attrition"]


def find_associations(stages: Stages) -> None:
    work, settings = stages.work, stages.work.settings
    selection = Selection.of(stages.concepts, settings.associations)
    counts = profile_counts(work.table("profile"))
    if settings.associations.window_days and counts["note_date", None] == counts["total", "notes"]:
        raise InputError("associations.window_days needs note dates, and the mentions have none")
    with work.stage("counts"):
        counted = count_pairs(stages.corpus, selection)
        work.keep("attrition", selection.attrition(counted.filtered))
    with work.stage("verdicts"):
        work.keep(
            "associations", Network(stages.corpus, selection, counted, settings.random_seed).table(stages.concepts)
        )
    work.facts("associations").update(units=counted.units, method=settings.associations.method)


def associate(settings: Settings) -> list[str]:
    with new_run("associate", settings) as run:
        stages = Stages(run, settings.mentions, settings.knowledge)
        stages.concepts  # noqa: B018
        key = key_of(stages.concepts_key, asdict(settings.associations), settings.random_seed)
        if not run.reuse("associations", TABLES, key):
            find_associations(stages)
            run.sign(TABLES, key)
        profile = run.table("profile")
        section = run.section([*TABLES, "profile"], never_assessed=never_assessed(profile))
        inputs = run.section(run.tables.keys() - TABLES, **section.facts)
        run.publish({"input": inputs, "associations": section})

    found = run.table("associations")
    verdicts = Counter(zip(found["kind"].to_pylist(), found["verdict"].to_pylist(), strict=True))
    header = ["direct", "indirect", "either"]
    kinds = [":".join(kind) for kind in settings.associations.kinds]
    removed: dict[str, dict[str, int]] = {}
    for row in run.table("attrition").to_pylist():
        removed.setdefault(row["entity"], {})[row["step"]] = -row["removed"] or row["remaining"] * (
            row["step"] == "selected"
        )
    unit = "notes" if settings.associations.method == "paper" else "patients"
    return [
        f"{run.facts('associations')['units']:,} {unit}, method {settings.associations.method}",
        summary.aligned(
            ["mentions", *removed["disease"]], [[name, *steps.values()] for name, steps in removed.items()]
        ),
        summary.aligned(
            ["pairs", *header], [[kind, *(verdicts[kind, verdict] for verdict in header)] for kind in kinds]
        ),
        "`direct` means that no recorded concept explains the link. It does not mean caused.",
        *summary.caveats(profile, inputs),
        *summary.locations(run.store, section, TABLES),
    ]
