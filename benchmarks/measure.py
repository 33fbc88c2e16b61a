"""Running a job as a user would, and measuring each stage's time, peak memory and shuffled bytes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
HEAP = "8g"
API = """
import json, sys, time, phenospark
mentions, knowledge, seeds, out, properties = sys.argv[1:]
spark = phenospark.get_session(json.loads(properties))
began = time.time()
named = dict(line.split(",") for line in open(seeds).read().split()[1:])
phenospark.fit(mentions, knowledge, named).cohort().write.parquet(out + "/cohort")
timing = {"stage": "fit and write", "began": began, "seconds": time.time() - began}
json.dump([timing], open(out + "/timings.json", "w"))
"""


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    peak_mb: float  # the JVM, the driver and the workers together
    driver_mb: float  # the Python driver alone
    shuffled_mb: float


@dataclass(frozen=True)
class Measured:
    stages: list[Stage]
    start: float
    wall: float

    @property
    def seconds(self) -> float:
        """The whole process, less Spark's start."""
        return self.wall - self.start

    def stage(self, *names: str) -> float:
        return sum(stage.seconds for stage in self.stages if stage.name in names)

    def show(self, title: str, scan: float | None = None) -> None:
        scans = f" = {self.seconds / scan:.2f} scans" if scan else ""
        print(f"\n{title}: {self.seconds:.1f} s{scans} (and {self.start:.1f} s to start Spark)")
        for s in self.stages:
            print(
                f"  {s.name:14}{s.seconds:7.1f} s  peak {s.peak_mb:6.0f} MB  driver {s.driver_mb:5.0f} MB  shuffled"
                f" {s.shuffled_mb:7.1f} MB",
                flush=True,
            )


def run_job(
    store: Path, job: list, interface: str = "command", fresh: bool = True, submit_options: tuple = ()
) -> Measured:
    if fresh:
        shutil.rmtree(store, ignore_errors=True)
    with tempfile.TemporaryDirectory() as events:
        properties = {
            "spark.driver.memory": HEAP,
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": events,
            "spark.eventLog.compress": "false",
            "spark.eventLog.rolling.enabled": "false",
        }
        arguments = [*map(str, job), "--store", str(store)]
        if interface == "command":
            (config := Path(events, ".config.yaml")).write_text(json.dumps({"spark": properties}))
            command = [sys.executable, "-m", "phenospark", *arguments, "--config", config]
        elif interface == "submit":
            options = [word for key, value in properties.items() for word in ("--conf", f"{key}={value}")]
            command = [ROOT / "submit.sh", *options, *submit_options, *arguments]
        else:
            given = [
                arguments[arguments.index(flag) + 1] for flag in ("--mentions", "--knowledge", "--seeds", "--store")
            ]
            command = [sys.executable, "-c", API, *given, json.dumps(properties)]
        began = time.time()
        samples = _sampled(command)
        wall, shuffled = time.time() - began, _shuffled(Path(events))

    if interface == "api":
        timings = json.loads((store / "timings.json").read_text())
    else:
        run = json.loads(max((store / "current").iterdir()).read_text())["run"]
        timings = json.loads((store / "runs" / run / "manifest.json").read_text())["timings"]
    working = [timing for timing in timings if timing["stage"] != "start"]
    stages = []
    for timing in working:
        first, last = timing["began"], timing["began"] + timing["seconds"]
        memory = [sample[1:] for sample in samples if first - 0.5 <= sample[0] <= last + 0.5] or [(0, 0)]
        written = sum(size for moment, size in shuffled.items() if first <= moment <= last)
        stages.append(
            Stage(timing["stage"], timing["seconds"], *(max(c) / 1e6 for c in zip(*memory, strict=True)), written / 1e6)
        )
    return Measured(stages, working[0]["began"] - began, wall)


def _sampled(command: list) -> list[tuple[float, int, int]]:
    samples = []
    with tempfile.TemporaryFile("w+") as output, psutil.Popen(command, stdout=output, stderr=output) as process:
        while process.poll() is None:
            try:
                tree = [process, *process.children(recursive=True)]
                drivers = [p for p in tree if "python" in p.name() and "daemon" not in " ".join(p.cmdline())]
                samples.append(
                    (time.time(), sum(p.memory_info().rss for p in tree), max(p.memory_info().rss for p in drivers))
                )
            except (psutil.Error, ValueError):
                pass  # a process ended between two looks
            time.sleep(0.25)
        if process.returncode:
            output.seek(0)
            raise SystemExit(output.read()[-6000:])
    return samples


def _shuffled(folder: Path) -> dict[float, int]:
    written: dict[float, int] = defaultdict(int)
    for log in folder.glob("[!.]*"):
        for event in (json.loads(line) for line in log.read_text().splitlines() if "SparkListenerTaskEnd" in line[:40]):
            metrics = event.get("Task Metrics", {}).get("Shuffle Write Metrics", {})
            written[event["Task Info"]["Finish Time"] / 1000] += metrics.get("Shuffle Bytes Written", 0)
    return written


def alternative(name: str, *arguments: object) -> list[float]:
    """Seconds for one of the plain ways in alternatives.py, in a Spark of its own with Spark's default settings."""
    command = [sys.executable, "-m", "benchmarks.alternatives", name, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, env=os.environ | {"PYSPARK_PYTHON": sys.executable}
    )
    if done.returncode:
        raise SystemExit(done.stderr[-6000:])
    return json.loads(done.stdout.splitlines()[-1])
