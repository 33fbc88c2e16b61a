"""Where a job keeps its stages: in Spark's cache for the Python API, or in the store for a run."""

import itertools
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from phenospark.config import Settings
from phenospark.spark import kernels
from phenospark.spark.session import get_session
from phenospark.tables import PARCELS, Table

log = logging.getLogger("phenospark")


@dataclass
class Workspace:
    settings: Settings
    session: SparkSession | None = None
    timings: list[dict[str, Any]] = field(default_factory=list)
    held: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, dict[str, Any]] = field(default_factory=dict)

    @cached_property
    def spark(self) -> SparkSession:
        if self.session:
            return self.session
        with self.timed("start"):
            return get_session(self.settings.spark)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        began = time.time()
        yield
        self.timings.append({"stage": name, "began": round(began, 2), "seconds": round(time.time() - began, 2)})
        log.info("%-13s %6.1f s", name, time.time() - began)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        context = self.spark.sparkContext
        context.setJobDescription(name)
        try:
            with self.timed(name), _progress(self.spark, name), kernels.input_errors():
                yield
        finally:
            context.setLocalProperty("spark.job.description", None)  # type: ignore[arg-type]

    def ensure(self, stage: str, names: list[str], key: str | None, build: Callable[[], None]) -> None:
        """Have `build` keep these tables, unless they are there from the same inputs. No key means no reuse."""
        if not all(name in self.held for name in names):
            with self.stage(stage):
                build()

    def keep(self, name: str, rows: DataFrame | pa.Table) -> None:
        if isinstance(rows, DataFrame):
            with kernels.few_parcels_per_batch(self.spark, when=name == "vectors"):
                rows.persist().count()
        self.held[name] = rows

    def frame(self, name: str, table: Table = PARCELS) -> DataFrame:
        rows = self.held[name]
        return rows if isinstance(rows, DataFrame) else kernels.to_spark(self.spark, rows)

    def table(self, name: str) -> pa.Table:
        return self.held[name]

    def facts(self, name: str) -> dict[str, Any]:
        return self.notes.setdefault(name, {})

    def release(self, *names: str) -> None:
        for name in names:
            if isinstance(self.held.get(name), DataFrame):
                self.held.pop(name).unpersist()


@contextmanager
def _progress(spark: SparkSession, name: str) -> Iterator[None]:
    """On a terminal only: a scheduler's log gets the timed lines and nothing else."""
    if not sys.stderr.isatty() or not log.isEnabledFor(logging.INFO):
        yield
        return
    done, tracker, began = threading.Event(), spark.sparkContext.statusTracker(), time.time()

    def show() -> None:
        for spinner in itertools.cycle("|/-\\"):
            if done.wait(0.25):
                return
            stages = [info for number in tracker.getActiveStageIds() if (info := tracker.getStageInfo(number))]
            tasks = (
                f"{sum(s.numCompletedTasks for s in stages)}/{sum(s.numTasks for s in stages)} tasks" if stages else ""
            )
            print(
                f"\r{spinner} {name} {time.time() - began:.0f} s {tasks}\x1b[K\r", end="", file=sys.stderr, flush=True
            )

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
