"""One SparkSession: the caller's, the one that spark-submit prepared, or a private local one."""

import os
import sys
from pathlib import Path

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from phenospark.spark.jars import check_java, graphframes_jars

# Defaults, which the operator's own properties replace.
EVERYWHERE = {
    "spark.driver.maxResultSize": "4g",
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.showConsoleProgress": "false",
    "spark.executorEnv.OMP_NUM_THREADS": "1",
    # Lets glibc reuse the kernels' large temporary arrays, instead of asking the system for new pages each time.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(256 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}
# NumPy does the heavy work, so the JVM is better off starting quickly than optimising hard.
JVM_OPTIONS = "-XX:+UseParallelGC -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"
LOCAL = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.shuffle.compress": "false",  # no network to save
    "spark.sql.shuffle.partitions": str(os.cpu_count() or 2),
}


def get_session(properties: dict[str, str] | None = None) -> SparkSession:
    if running := SparkSession.getActiveSession():
        return running
    properties = properties or {}
    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit started the JVM, and holds the operator's options
        SparkContext._ensure_initialized()
        conf = SparkConf()
    else:
        conf = SparkConf(loadDefaults=False).setAll(list(_launch_properties(properties).items()))
    is_local = (conf.get("spark.master") or "local").startswith("local")
    for key, value in (EVERYWHERE | (LOCAL if is_local else {}) | properties).items():
        conf.setIfMissing(key, value)
    spark = SparkSession.builder.config(conf=conf.setIfMissing("spark.app.name", "phenospark")).getOrCreate()
    if not conf.contains("spark.log.level"):  # locally, a failure comes back as an exception and need not be logged too
        spark.sparkContext.setLogLevel("OFF" if is_local else "WARN")
    return spark


def _launch_properties(properties: dict[str, str]) -> dict[str, str]:
    check_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("PYSPARK_DRIVER_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    own_python = os.environ["PYSPARK_PYTHON"] == sys.executable
    machine_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20
    quiet = Path(__file__).with_name("log4j2.properties").as_uri()
    launch = {
        "spark.master": "local[*]",
        "spark.driver.memory": f"{min(8192, max(1024, machine_mb // 3))}m",
        "spark.driver.extraJavaOptions": f"-Dlog4j2.configurationFile={quiet} {JVM_OPTIONS}",
    } | properties
    if launch["spark.master"].startswith("local") and "SPARK_HOME" not in os.environ and own_python:
        launch.setdefault("spark.python.daemon.module", "phenospark.spark.daemon")
    class_path = [*graphframes_jars(), *filter(None, [launch.get("spark.driver.extraClassPath")])]
    return launch | {"spark.driver.extraClassPath": os.pathsep.join(class_path)}
