"""The command line. It imports a job only to run it, so that help and a wrong setting answer at once."""

import importlib
import logging
import os
import re
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from phenospark import __version__
from phenospark.cli import associations, cohorts, nights, reviews
from phenospark.cli.parser import SETTING, Parser
from phenospark.config import Settings
from phenospark.config.inputs import split_name
from phenospark.errors import InputError, RunError, disk_faults, redacted
from phenospark.spark import session

MODULES = {"runs": "history", "prune": "history"}


def build_parser() -> Parser:
    parser = Parser(prog="phenospark", description="Cohorts and associations from clinical NLP concept mentions.")
    parser.add_argument("--version", action="version", version=__version__)
    jobs = parser.add_subparsers(dest="job", required=True, metavar="JOB", parser_class=Parser)

    def job(name: str, help: str) -> Parser:
        one = jobs.add_parser(name, help=help, description=help, allow_abbrev=False)
        one.add_argument("--config", metavar="FILE", help="settings in YAML; flags win over it")
        one.setting("--store", "store", "where results are kept: a folder or Hadoop URI", "DIR")
        one.setting("--group", "group", "let this group of users read what is written", "NAME")
        return one

    for group in (cohorts, associations, reviews, nights):
        group.add_jobs(job)
    jobs.add_parser("jars", help="fetch the GraphFrames jars if need be, and list them")
    jobs.add_parser("prepare", help="once after installing: let a local Spark start a few seconds sooner")
    return parser


def read_config(path: str) -> dict[str, Any]:
    """From this machine if it is here. On a driver elsewhere, a file that spark-submit shipped has only its name."""
    from phenospark.config.loading import parse_config
    from phenospark.store.files import read_file

    places = [os.path.expanduser(path)]
    if "PYSPARK_GATEWAY_PORT" in os.environ and not re.match(r"\w\w+:/", path.removeprefix("file:")):
        places.append(os.path.basename(path))
        if not any(map(os.path.exists, places)) and session.get_session():
            from pyspark import SparkFiles

            places.append(SparkFiles.get(places[-1]))
    here = next(filter(os.path.exists, places), None)
    return parse_config(read_file(f"file:{os.path.abspath(here)}" if here else path), path)


def spark_properties(settings: Settings) -> dict[str, str]:
    """The site's metastore is asked for only where a table is named, since not every Spark has Hive."""
    places = [
        *(split_name(one)[1] for one in settings.mentions),
        *settings.knowledge,
        settings.input.notes,
        settings.input.concept_map,
        settings.input.omop_concepts,
        settings.associations.patients,
    ]
    given = [place for place in places if place]
    hive = session.HIVE if any(place.startswith("table:") for place in given + settings.nightly.publish) else {}
    small = session.SMALL_INPUT if session.is_small(given if settings.mentions else [settings.store or ""]) else {}
    return hive | small | settings.spark


def settings_from(arguments: dict[str, Any]) -> Settings:
    """Takes the flags that are settings out of `arguments`."""
    from phenospark.config.loading import make_settings

    flags = {name.removeprefix(SETTING): arguments.pop(name) for name in list(arguments) if name.startswith(SETTING)}
    given = read_config(config) if (config := arguments.pop("config")) else {}
    session.request(spark_properties(make_settings(given, flags)))
    seeds: dict[str, list[str]] = {}
    if listed := arguments.pop("seeds", None):
        from phenospark.readers.lists.seeds import read_seeds

        seeds = read_seeds(listed)
    for text in arguments.pop("seed", None) or []:
        name, _, seed = text.partition("=") if "=" in text else (text, "", text)
        seeds.setdefault(name.strip(), []).append(seed)
    if seeds or listed:
        flags["phenotypes"] = [{"name": name, "seeds": ids} for name, ids in seeds.items()]
    return make_settings(given, flags)


@disk_faults()
def _job(job: str, arguments: dict[str, Any]) -> list[str]:
    if job == "jars":
        from phenospark.spark.jars import check_java, graphframes_jars

        check_java()
        return graphframes_jars()
    if job == "prepare":
        from phenospark.pipeline.prepare import prepare

        return prepare()
    settings = settings_from(arguments)
    return getattr(importlib.import_module(f"phenospark.pipeline.{MODULES.get(job, job)}"), job)(settings, **arguments)


def main(argv: Sequence[str] | None = None) -> int:
    log = logging.getLogger("phenospark")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    try:
        arguments = vars(build_parser().parse_args(argv))
        if re.search(r"(?i)jdbc:.*(password|pwd)=", str(arguments)):
            log.warning("other users can see a command line: give the password in PHENOSPARK_JDBC_PASSWORD_FILE")
        lines = _job(arguments.pop("job"), arguments)
    except (InputError, RunError) as error:
        print(f"phenospark: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    print("\n".join(lines))
    return 0


def run(job: str | None = None) -> None:
    """The console script, and the entry of each script in jobs/. It exits only on failure, as Databricks requires."""
    if hasattr(sys.stdout, "reconfigure"):  # cron's locale may be ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = main([job, *sys.argv[1:]] if job else None)
    except Exception:  # a fault of ours, but a library's message may quote a location
        sys.exit(redacted(traceback.format_exc()))
    if status:
        sys.exit(status)
