"""`concepts`: search names, and show how common a concept is and what lies nearest to it."""

from phenospark.config import Settings
from phenospark.errors import InputError
from phenospark.pipeline.run import new_run
from phenospark.pipeline.stages import Stages
from phenospark.pipeline.stored import Stored
from phenospark.pipeline.stored_stages import StoredStages
from phenospark.pipeline.summary import aligned

MATCHES = 20
NEIGHBOURS = 10


def concepts(settings: Settings, text: str) -> list[str]:
    with new_run("concepts", settings) as run:
        if settings.mentions:
            stages = Stages(run, settings.mentions, settings.knowledge)
        else:
            stages = StoredStages(run, Stored.current(run.store, "input"))
        found = stages.lexicon.search(text, MATCHES)
        if not found:
            raise InputError(f"no concept's name or id is like {text!r}")
        counts = {row["cui"]: row for row in stages.concepts.to_pylist()}
        names = stages.lexicon.names(set(found))

        def row(cui: str) -> list[object]:
            known = counts.get(cui, {})
            return [
                cui,
                known.get("name") or names.get(cui),
                known.get("semantic_type"),
                known.get("patients", 0),
                known.get("mentions", 0),
            ]

        header = ["concept", "name", "types", "patients", "mentions"]
        lines = [aligned(header, [row(cui) for cui in found])]
        if found[0] in counts:
            [nearest] = stages.space().nearest([{found[0]: 1.0}], NEIGHBOURS + 1)
            rows = [[*row(cui), f"{cosine:.3f}"] for cui, cosine in nearest if cui != found[0]][:NEIGHBOURS]
            lines += ["", f"nearest to {found[0]}:", aligned([*header, "cosine"], rows)]
        if any(run.id in path for table in run.tables.values() for path in table.paths):
            # Kept, so that the next search or `label` need not compute it again.
            run.publish(
                {"input": run.section()}
                if settings.mentions
                else {"search": run.section(["concepts", "profile", "vectors"])}
            )
    return lines
