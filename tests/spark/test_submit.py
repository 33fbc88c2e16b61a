"""submit.sh, in front of a spark-submit that records what it was given."""

import json
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RECORDER = """#!{python}
import json, os, sys
words = sys.argv[1:]
files = words[words.index("--files") + 1].split(",") if "--files" in words else []
shipped = {{os.path.basename(f): [os.stat(f).st_mode & 0o777, open(f).read()] for f in files if os.path.isfile(f)}}
json.dump({{"words": words, "environment": dict(os.environ), "shipped": shipped}}, open("{record}", "w"))
sys.stderr.write(os.environ.get("LOG", ""))
"""
POD_LOG = """INFO LoggingPodStatusWatcherImpl: Application status for spark-1 (phase: Running)
INFO LoggingPodStatusWatcherImpl: State changed, new state:
\t phase: {phase}
\t container status:
\t\t container name: spark-kubernetes-driver
\t\t exit code: {code}
"""
KUBERNETES = ["--master", "k8s://https://127.0.0.1:6443", "--deploy-mode", "cluster"]


class Site:
    def __init__(self, home):
        self.home, self.defaults = home, home / "conf/spark-defaults.conf"
        for name in ("bin", "conf", "jars"):
            (home / name).mkdir()
        (home / "jars/spark-core_2.13-4.3.0.jar").touch()
        version = metadata.version("graphframes-py")
        self.our_jars = [str(home / f"graphframes{part}-spark4_2.13-{version}.jar") for part in ("", "-graphx")]
        for jar in self.our_jars:
            Path(jar).touch()
        recorder = RECORDER.format(python=sys.executable, record=home / "record.json")
        for name, script in {"spark-submit": recorder, "java": "#!/bin/sh\necho 'version \"17.0.1\"' >&2\n"}.items():
            (home / "bin" / name).write_text(script)
            (home / "bin" / name).chmod(0o755)
        self.variables = dict.fromkeys(["SPARK_HOME", "JAVA_HOME", "PHENOSPARK_JARS"], str(home))
        self.variables |= {"PATH": os.environ["PATH"], "PHENOSPARK_PYTHON": sys.executable}

    def run(self, *options, **variables):
        words = [ROOT / "submit.sh", *options, "label", "--store", "s"]
        return subprocess.run(words, env=self.variables | variables, capture_output=True, text=True)

    def given(self, *options, **variables):
        done = self.run(*options, **variables)
        assert done.returncode == 0, done.stderr
        return self.record()

    def record(self):
        return json.loads((self.home / "record.json").read_text())


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def listed(given, option):
    assert given["words"].count(option) == 1
    return given["words"][given["words"].index(option) + 1].split(",")


def driver_python(given):
    return [word.partition("=")[2] for word in given["words"] if word.startswith("spark.pyspark.driver.python=")]


def test_the_operators_options_pass_through(site):
    words = site.given("--name", "label", "-v", "--conf=x=y")["words"]
    assert words[:5] == ["--name", "label", "-v", "--conf", "x=y"]
    assert words[-3:] == [str(ROOT / "jobs/label.py"), "--store", "s"]


def test_lists_add_to_the_sites(site):
    site.defaults.write_text(
        "# spark.jars commented.jar \\\nspark.jars  site.jar, \\\n    hdfs\\:///lib/more.jar\n"
        "spark.files=site.txt\n  spark.submit.pyFiles : site.zip\n"
    )
    given = site.given("--jars=a.jar,site.jar", "--conf", "spark.jars=b.jar", "--files", "a.txt")
    assert listed(given, "--jars") == [*site.our_jars, "site.jar", "hdfs:///lib/more.jar", "b.jar", "a.jar"]
    assert listed(given, "--files") == ["site.txt", "a.txt"]
    assert [Path(path).name for path in listed(given, "--py-files")] == ["phenospark.zip", "site.zip"]


@pytest.mark.parametrize(("flag", "jars"), [([], ["own.jar"]), (["--load-spark-defaults"], ["site.jar", "own.jar"])])
def test_a_properties_file_replaces_the_defaults_unless_both_are_asked_for(site, flag, jars):
    site.defaults.write_text("spark.jars site.jar\n")
    (own := site.home / "own.conf").write_text("spark.jars own.jar\n")
    assert listed(site.given("--properties-file", own, *flag), "--jars") == [*site.our_jars, *jars]


def test_a_missing_properties_file_is_the_users_error(site):
    done = site.run("--properties-file", "none.conf")
    assert (done.returncode, done.stderr) == (2, "phenospark: cannot read none.conf: No such file or directory\n")


def test_the_executors_python_is_not_the_drivers(site):
    assert driver_python(site.given("--conf", "spark.pyspark.python=/node/python")) == [sys.executable]
    assert driver_python(site.given(PYSPARK_DRIVER_PYTHON="/my/python")) == ["/my/python"]
    site.defaults.write_text("spark.pyspark.driver.python /site/python\n")
    assert driver_python(site.given()) == []


def test_cluster_mode_can_come_from_the_defaults(site):
    (site.home / "elsewhere").mkdir()
    (site.home / "elsewhere/spark-defaults.conf").write_text("spark.master yarn\nspark.submit.deployMode cluster\n")
    variables = {"SPARK_CONF_DIR": str(site.home / "elsewhere"), "PYSPARK_DRIVER_PYTHON": "/my/python"}
    given = site.given(**variables)
    assert driver_python(given) == [] and not any(name.startswith("PYSPARK") for name in given["environment"])
    assert driver_python(site.given("--deploy-mode", "client", **variables)) == ["/my/python"]


def test_our_java_options_give_way_to_the_operators(site):
    def java_options(*options):
        return [word for word in site.given(*options)["words"] if word.startswith("spark.driver.defaultJavaOptions")]

    own = "spark.driver.defaultJavaOptions=-Xss4m"
    assert java_options("--conf", own) == [own]
    assert "-XX:Tier4" in java_options()[0]


def test_a_queue_named_cluster_is_not_cluster_mode(site):
    assert driver_python(site.given("--queue", "cluster")) == [sys.executable]


@pytest.mark.parametrize(
    ("log", "status"),
    [
        (POD_LOG.format(phase="Succeeded", code=0), 0),
        (POD_LOG.format(phase="Failed", code=2), 2),
        (POD_LOG.format(phase="Failed", code=0), 1),
        (POD_LOG.splitlines(keepends=True)[0], 1),  # the pod was deleted
        ("", 1),
    ],
)
def test_on_kubernetes_the_status_is_the_driver_pods(site, log, status):
    done = site.run(*KUBERNETES, LOG=log)
    assert done.returncode == status
    assert done.stderr == log if log else "did not say how the driver's pod ended" in done.stderr


def test_on_kubernetes_a_job_that_is_not_waited_for_has_no_status(site):
    assert site.run(*KUBERNETES, "--conf", "spark.kubernetes.submission.waitAppCompletion=false").returncode == 0


def test_jdbc_secrets_go_to_a_yarn_driver_in_a_private_file(site):
    (site.home / "password").write_text("hunter2\n")
    login = {"PHENOSPARK_JDBC_USER": "etl", "PHENOSPARK_JDBC_PASSWORD_FILE": str(site.home / "password")}
    given = site.given("--master", "yarn", "--deploy-mode", "cluster", **login)
    assert given["shipped"] == {"phenospark-jdbc.json": [0o600, '{"user": "etl", "password": "hunter2"}']}
    assert "hunter2" not in str(given["words"]) and not Path(*listed(given, "--files")).exists()
    # A local driver has the variables, and Kubernetes would leave the file in its upload folder.
    assert site.given("--master", "yarn", **login)["shipped"] == {}
    assert site.given(*KUBERNETES, LOG=POD_LOG.format(phase="Succeeded", code=0), **login)["shipped"] == {}


def test_the_documented_crontab_reaches_yarn(site):
    [crontab] = re.findall(r"```crontab\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL)
    *assignments, entry = crontab.splitlines()
    line = entry.split(maxsplit=5)[5]
    assert not re.search(r"(?<!\\)%", line)  # cron would end the command there
    line = line.replace("\\%", "%").replace("/opt/phenospark", str(ROOT)).replace("/var/log", str(site.home))
    variables = dict(assignment.split("=") for assignment in assignments) | site.variables | {"PATH": "/usr/bin:/bin"}
    subprocess.run(["/bin/sh", "-c", line], env=variables, check=True)
    given = site.record()
    assert given["environment"]["HADOOP_CONF_DIR"] == "/etc/hadoop/conf"
    assert given["words"][:2] == ["--master", "yarn"] and re.fullmatch(r"\d{4}-\d\d-\d\d", given["words"][-1])
