"""`ingest`: read NLP output into the `mentions` table, and say what was found."""

from phenospark.config import Settings
from phenospark.pipeline import summary
from phenospark.pipeline.run import new_run
from phenospark.pipeline.stages import Stages
from phenospark.records.census import never_assessed
from phenospark.tables import MENTIONS


def ingest(settings: Settings) -> list[str]:
    with new_run("ingest", settings) as run:
        stages = Stages(run, settings.mentions, settings.knowledge)
        concepts = stages.concepts

        def flatten() -> None:
            run.keep("mentions", stages.corpus.map(lambda block: [block.to_mentions(concepts)], MENTIONS.ddl))

        run.ensure("mentions", ["mentions"], stages.concepts_key, flatten)
        profile = run.table("profile")
        section = run.section(never_assessed=never_assessed(profile))
        run.publish({"input": section})
    where = summary.locations(run.store, section, ["mentions", "concepts", "knowledge"])
    return [*summary.input_summary(profile), *summary.caveats(profile, section), *where]
