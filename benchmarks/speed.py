"""The timings of docs/performance.md: python -m benchmarks.speed SCRATCH [PART ...] [--shared FOLDER]"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import phenospark
from benchmarks import corpora, semantic_vectors
from benchmarks.alternatives import run_out, timed
from benchmarks.corpora import Warehouse, corpus
from benchmarks.measure import alternative, run_job
from phenospark.spark.jars import spark_home
from tests.integration.servers import free_port, spark_daemon

PARTS = [
    "warehouse",
    "interfaces",
    "plain_ways",
    "nightly",
    "readers",
    "umls",
    "small",
    "shapes",
    "scaling",
    "workers",
    "rival",
]


def labelling(folder: Path, phenotypes: int = 1, job: str = "label") -> list:
    inputs = ["--mentions", folder / "mentions", "--knowledge", folder / "knowledge.parquet"]
    return [job, *inputs, "--seeds", folder / f"seeds_{phenotypes}.csv"]


def whole_process(*arguments: object) -> None:
    began = time.time()
    subprocess.run([sys.executable, "-m", "phenospark", *map(str, arguments)], capture_output=True)
    print(f"\n{' '.join(str(word) for word in arguments[:2])}: {time.time() - began:.1f} s, whole process", flush=True)


@dataclass
class Benchmarks:
    scratch: Path
    shared: Path

    @property
    def store(self) -> Path:
        return self.scratch / "store"

    @cached_property
    def scan(self) -> float:
        unit, cheapest = alternative("scan", corpus(self.scratch, 100) / "mentions")
        print(f"one scan: {unit:.1f} s (the cheapest aggregate, warm: {cheapest:.1f} s)")
        return unit

    def warehouse(self) -> None:
        folder, scan = corpus(self.scratch, 100), self.scan
        run_job(self.store, labelling(folder)).show("label, 1 phenotype, empty store", scan)
        run_job(self.store, labelling(folder, 1000), fresh=False).show("label, 1,000 phenotypes, vectors stored", scan)
        whole_process("report", "--store", self.store, "--to", self.scratch / "report.html")
        run_job(self.store, [*labelling(folder), "--method", "paper"]).show("label --method paper, empty store", scan)
        for method in ("conditional", "paper"):
            job = ["associate", "--method", method, "--mentions"]
            run_job(self.store, [*job, folder / "mentions"]).show(f"associate, {method}, empty store", scan)
            run_job(self.store, [*job, corpora.discharge_summaries(self.scratch) / "mentions"]).show(
                f"associate, {method}, 25,074 notes"
            )

    def interfaces(self) -> None:
        for interface in ("submit", "api"):
            run_job(self.store, labelling(corpus(self.scratch, 100)), interface).show(
                f"label through {interface}", self.scan
            )

    def plain_ways(self) -> None:
        for name, millions in (("plain_vectors", 1), ("self_join", 10)):
            [seconds] = alternative(name, corpus(self.scratch, millions) / "mentions")
            print(f"\n{name} on {millions} million mentions: {seconds:.1f} s", flush=True)
        run_job(self.store, labelling(corpus(self.scratch, 1))).show("label, 1 million")
        folder = corpus(self.scratch, 10)
        run_job(self.store, ["associate", "--mentions", folder / "mentions"]).show("associate, 10 million")
        seeds = dict(list(Warehouse().seeds().items())[:20])
        model = phenospark.fit(folder / "mentions", folder / "knowledge.parquet", seeds, "paper")
        for name, scores in (("forward", model.activations()), ("by influence", model.apply())):
            seconds = timed(partial(run_out, scores))
            print(f"activation {name}, 20 phenotypes, 10 million mentions: {seconds:.1f} s")

    def nightly(self) -> None:
        folder, arrivals = corpus(self.scratch, 100), self.scratch / "arrivals"
        shutil.rmtree(arrivals, ignore_errors=True)
        arrivals.mkdir()
        job = [*labelling(folder, 100, "nightly"), "--as-of"]
        run_job(self.store, [*job, "2025-01-01"]).show("first night, 100 phenotypes")
        corpora.new_notes(folder, arrivals / "notes.parquet")
        job = [*job, "2025-01-02", "--mentions", arrivals]
        run_job(self.store, job, fresh=False).show("a night with 1% new notes")
        run_job(self.store, [*job, "--full"], fresh=False).show("the same night with --full")

    def readers(self) -> None:
        for files, notes in ((4, 100_000), (100_000, 100_000)):
            folder, mentions = corpora.fielded_mmi(self.scratch, files, notes)
            measured = run_job(self.store, ["ingest", "--mentions", folder, "--patient-from", "file"])
            measured.show(
                f"ingest, {mentions:,} MMI mentions in {files:,} files ({mentions / measured.stage('records'):,.0f}"
                " read a second)"
            )

    def umls(self) -> None:
        job = ["ingest", "--mentions", corpus(self.scratch, 1) / "mentions", "--knowledge", corpora.mrrel(self.scratch)]
        run_job(self.store, job).show("ingest, with 50 million rows of MRREL")

    def small(self) -> None:
        data, store = self.shared / "data", ["--store", self.store]
        inputs = ["--mentions", data / "eicu/mentions.csv.gz", "--knowledge", data / "triples_mesh.csv.gz"]
        seeds, gold = ["--seeds", data / "eicu/gold.csv"], ["--gold", data / "eicu/gold.csv"]
        for job in (
            ["ingest"],
            ["associate", "--pairs", "drug:disease"],
            ["nightly", *seeds, "--as-of", "2025-01-01"],
            ["label", *seeds, "--method", "paper"],
        ):
            run_job(self.store, [*job, *inputs]).show(f"eicu, {job[0]} {job[-1] if job[0] == 'label' else ''}")
        for interface in ("submit", "command"):
            run_job(self.store, ["label", *inputs, *seeds], interface).show(f"eicu, label through {interface}")
        run_job(self.store, ["evaluate", *gold], fresh=False).show("eicu, evaluate")
        for job in (
            ["--help"],
            ["label", "--cutoff", "2"],
            ["runs"],
            ["export", "labels", "--to", self.scratch / "labels.csv"],
            ["report", "--to", self.scratch / "report.html"],
        ):
            whole_process(*job, *store)
        whole_process("demo", "--store", self.scratch / f"demo-{os.getpid()}")

    def shapes(self) -> None:
        for shape in corpora.SHAPES:
            run_job(self.store, labelling(corpus(self.scratch, 30, shape))).show(f"label, 30 million, {shape}")

    def scaling(self) -> None:
        for millions in (10, 1000):
            run_job(self.store, labelling(corpus(self.scratch, millions))).show(f"label, {millions:,} million")

    def workers(self) -> None:
        folder, port = corpus(self.scratch, 30), free_port()
        environment = os.environ | {"SPARK_HOME": str(spark_home()), "SPARK_LOCAL_IP": "127.0.0.1"}

        def daemon(pinned: list, role: str, own_port: int, *more: object) -> object:
            return spark_daemon(role, own_port, self.scratch / f"{own_port}.log", *more, prefix=pinned, env=environment)

        url = f"spark://127.0.0.1:{port}"
        options = (
            "--master",
            url,
            "--executor-memory",
            "3g",
            "--conf",
            "spark.driver.host=127.0.0.1",
            "--conf",
            "spark.ui.enabled=false",
        )
        with ExitStack() as stack:
            stack.enter_context(daemon([], "master.Master", port))
            for core in range(2):
                sizes = ["-c", 1, "-m", "4g", "-d", self.scratch / f"worker{core}"]
                stack.enter_context(daemon(["taskset", "-c", core], "worker.Worker", free_port(), *sizes, url))
                run_job(self.store, labelling(folder), "submit", submit_options=options).show(
                    f"label, 30 million, {core + 1} workers"
                )

    def rival(self) -> None:
        index, train = semantic_vectors.seconds(corpus(self.scratch, 100) / "mentions", self.scratch)
        print(
            f"\nSemantic Vectors: {index:.0f} s to index and {train:.0f} s to train = {(index + train) / self.scan:.1f}"
            " scans"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="a folder for the corpora: 25 GB for all parts")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the public data")
    given = parser.parse_args()
    benchmarks = Benchmarks(given.scratch.resolve(), given.shared.resolve())
    for part in given.parts or PARTS:
        getattr(benchmarks, part)()
