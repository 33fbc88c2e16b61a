"""What submit.sh does: add the package, the config and the GraphFrames jars to the operator's spark-submit options."""

import itertools
import os
import signal
import subprocess
import sys
import tempfile
import zipfile
from importlib import util
from pathlib import Path

from phenospark.errors import InputError
from phenospark.spark.jars import check_java, graphframes_jars, spark_home

USAGE = "usage: submit.sh [spark-submit options] JOB [job options]"
WITHOUT_VALUE = {"--verbose", "-v", "--supervise", "--load-spark-defaults", "--help", "-h", "--version"}
# spark-submit keeps only the last of a repeated option, and an option hides its property, so these are merged.
LISTS = {"--py-files": "spark.submit.pyFiles", "--jars": "spark.jars", "--files": "spark.files"}


def split(arguments: list[str]) -> tuple[list[list[str]], list[str]]:
    """spark-submit's options, each with its value, and the job with its own."""
    options, rest = [], list(arguments)
    while rest and rest[0].startswith("-"):
        option = rest.pop(0)
        options.append(
            option.split("=", 1) if "=" in option or option in WITHOUT_VALUE or not rest else [option, rest.pop(0)]
        )
    return options, rest


def merged(options: list[list[str]], ours: dict[str, list[str]]) -> list[str]:
    lists, others = {option: list(ours.get(option, [])) for option in LISTS}, []
    by_property = {name: option for option, name in LISTS.items()}
    for option, *value in options:
        key, _, setting = "".join(value).partition("=")
        if option in LISTS:
            lists[option] += value
        elif option in ("--conf", "-c") and key in by_property:
            lists[by_property[key]].append(setting)
        else:
            others += [option, *value]
    return others + [word for option, values in lists.items() if values for word in (option, ",".join(values))]


def write_zip(path: Path) -> None:
    """phenospark, and GraphFrames' Python wrapper: both are plain Python."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for spec in map(util.find_spec, ("phenospark", "graphframes")):
            package = Path(str(spec and spec.origin)).parent
            for file in sorted(package.rglob("*")):
                if "__pycache__" not in file.parts:
                    archive.write(file, file.relative_to(package.parent))


def config_of(job: list[str]) -> list[str]:
    words = [part for word in job for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
    return [value for flag, value in itertools.pairwise(words) if flag == "--config" and os.path.isfile(value)]


def submit(jobs: Path, arguments: list[str]) -> int:
    options, job = split(arguments)
    if not job or not (jobs / f"{job[0]}.py").is_file():
        raise InputError(f"{USAGE}, where JOB is one of {', '.join(sorted(path.stem for path in jobs.glob('*.py')))}")
    if not util.find_spec("graphframes"):
        raise InputError(
            f"{sys.executable} lacks phenospark's dependencies: run `make install`, or set PHENOSPARK_PYTHON."
        )
    check_java()
    given = {word for option in options for word in option}
    environment = {"SPARK_HOME": str(spark_home())} | dict(os.environ)
    if not given & {"cluster", "spark.submit.deployMode=cluster"}:
        environment = dict.fromkeys(["PYSPARK_DRIVER_PYTHON", "PYSPARK_PYTHON"], sys.executable) | environment
    with tempfile.TemporaryDirectory() as folder:
        write_zip(package := Path(folder, "phenospark.zip"))
        ours = {"--py-files": [str(package)], "--jars": graphframes_jars(), "--files": config_of(job)}
        command = [
            str(spark_home() / "bin" / "spark-submit"),
            *merged(options, ours),
            str(jobs / f"{job[0]}.py"),
            *job[1:],
        ]
        with subprocess.Popen(command, env=environment) as spark:
            signal.signal(signal.SIGTERM, lambda *_: spark.terminate())
            return spark.wait()


if __name__ == "__main__":
    try:
        sys.exit(submit(Path(sys.argv[1]), sys.argv[2:]))
    except InputError as error:
        print(f"phenospark: {error}", file=sys.stderr)
        sys.exit(2)
