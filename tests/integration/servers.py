"""Every server here is started by the test, on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from phenospark.spark.jars import spark_home
from tests.helpers import ROOT


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_tree(process):
    for one in [process, *process.children(recursive=True)] if process.is_running() else []:
        try:
            one.kill()
        except psutil.NoSuchProcess:
            continue


@contextmanager
def server(command, port, log, **options):
    with (
        open(log, "w") as output,
        psutil.Popen([str(word) for word in command], stdout=output, stderr=output, **options) as process,
    ):
        try:
            wait_for(lambda: listening(port) or process.poll() is not None)
            assert process.poll() is None, Path(log).read_text()[-3000:]
            yield process
        finally:
            kill_tree(process)


def spark_daemon(role, port, log, *more, prefix=(), **options):
    """A standalone master or worker."""
    start = [*prefix, spark_home() / "bin/spark-class", f"org.apache.spark.deploy.{role}", "--host", "127.0.0.1"]
    return server([*start, "--port", port, "--webui-port", free_port(), *more], port, log, **options)


def clean_environment(**more):
    """Without what this process's own Spark has set."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYSPARK", "SPARK_HOME", "PYTHONPATH"))
    } | more


def command(*words, cwd=ROOT, **environment):
    done = subprocess.run(
        [str(word) for word in words],
        cwd=cwd,
        env=clean_environment(**environment),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done.stdout + done.stderr


def phenospark(*words, **options):
    return command(sys.executable, "-m", "phenospark", *words, **options)


def virtual_environment(folder, *requirements):
    command(sys.executable, "-m", "venv", folder)
    command(folder / "bin/pip", "install", "--quiet", "--no-compile", *requirements)
    return folder
