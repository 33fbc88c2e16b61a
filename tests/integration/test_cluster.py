"""A standalone master and two workers whose Python has no phenospark, driven through submit.sh."""

import subprocess
import sys
from contextlib import ExitStack
from importlib import metadata

import psutil
import pyarrow.parquet as pq
import pytest

from phenospark.spark.jars import spark_home
from tests.helpers import ROOT, config, exported, keyed, ok
from tests.integration.servers import clean_environment, command, free_port, spark_daemon, virtual_environment, wait_for

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    needed = [f"{name}=={metadata.version(name)}" for name in ("numpy", "scipy", "pyarrow", "pandas")]
    python = virtual_environment(folder / "python", *needed) / "bin/python"
    assert subprocess.run([python, "-c", "import phenospark"], cwd=folder, capture_output=True).returncode
    environment = clean_environment(
        SPARK_HOME=str(spark_home()), SPARK_LOCAL_IP="127.0.0.1", SPARK_DAEMON_MEMORY="512m"
    )

    def daemon(name, role, own_port, *more):
        return spark_daemon(role, own_port, folder / f"{name}.log", *more, env=environment, cwd=folder)

    with ExitStack() as stack:
        stack.enter_context(daemon("master", "master.Master", port))
        url = f"spark://127.0.0.1:{port}"
        workers = [
            stack.enter_context(
                daemon(f"w{n}", "worker.Worker", free_port(), "-c", 1, "-m", "2g", "-d", folder / f"w{n}", url)
            )
            for n in range(2)
        ]
        properties = {
            "spark.pyspark.python": python,
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.pyspark.driver.python": sys.executable,
        }
        options = [word for key, value in properties.items() for word in ("--conf", f"{key}={value}")]
        yield [ROOT / "submit.sh", "--master", url, "--executor-memory", "1g", *options], workers


def same_scores(store, local):
    assert keyed(exported(store, "labels"), "score") == pytest.approx(
        keyed(exported(local, "labels"), "score"), abs=1e-3
    )
    assert keyed(exported(store, "labels"), "label") == keyed(exported(local, "labels"), "label")


def test_label_survives_a_killed_executor_and_associate_agrees(cluster, hospital, labelled, label_options, tmp_path):
    (submit, workers), store = cluster, tmp_path / "s"
    words = [str(word) for word in [*submit, "label", *label_options, "--store", store]]
    with (
        open(tmp_path / "log", "w") as log,
        psutil.Popen(
            words, env=clean_environment(SPARK_LOCAL_IP="127.0.0.1"), cwd=tmp_path, stdout=log, stderr=log
        ) as job,
    ):
        wait_for(lambda: list(store.glob("runs/*/vectors")) or job.poll() is not None, 240)
        [executor] = workers[0].children()
        executor.kill()
    assert job.returncode == 0, (tmp_path / "log").read_text()[-5000:]
    assert "Lost executor" in (tmp_path / "log").read_text()
    same_scores(store, labelled)

    command(
        *submit,
        "associate",
        "--mentions",
        hospital / "mentions.parquet",
        "--store",
        store,
        cwd=tmp_path,
        SPARK_LOCAL_IP="127.0.0.1",
    )
    for column in ("verdict", "n11", "mi_low", "path"):
        assert keyed(exported(store, "associations"), column, ["source", "target"]) == keyed(
            exported(labelled, "associations"), column, ["source", "target"]
        )


def test_nightly_agrees_with_local_mode(spark, cluster, hospital, label_options, tmp_path):
    mentions = pq.read_table(hospital / "mentions.parquet")
    (tmp_path / "in").mkdir()
    settings = config(tmp_path / "night.yaml", mentions=[tmp_path / "in"], calibrated={"cutoff": 0.4})
    for day, part in enumerate([mentions[:100_000], mentions[100_000:]], 1):
        pq.write_table(part, tmp_path / f"in/{day}.parquet")
        job = ["nightly", *label_options[2:], "--config", settings, "--as-of", f"2025-01-0{day}", "--store"]
        command(*cluster[0], *job, tmp_path / "cluster", cwd=tmp_path, SPARK_LOCAL_IP="127.0.0.1")
        ok(*job, tmp_path / "local")
    same_scores(tmp_path / "cluster", tmp_path / "local")
    assert (
        keyed(exported(tmp_path / "cluster", "changes"), "reason")
        == keyed(exported(tmp_path / "local", "changes"), "reason")
        != {}
    )
