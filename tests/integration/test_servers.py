"""PostgreSQL over JDBC, and an S3-compatible server."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pyarrow.fs
import pyarrow.parquet as pq
import pytest

from phenospark.spark.jars import fetch, spark_home
from tests.helpers import ROOT, config, exported, keyed, write_csv
from tests.integration.servers import command, free_port, phenospark, server, virtual_environment, wait_for

pytestmark = pytest.mark.integration
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# moto's own server answers `Expect: 100-continue` twice, which S3A refuses.
S3_SERVER = """
import sys, waitress
from moto.moto_server.werkzeug_app import create_backend_app
waitress.serve(create_backend_app("s3"), host="127.0.0.1", port=int(sys.argv[1]))
"""


def jars_of(package):
    folder = Path.home() / ".cache/phenospark-test-jars" / package.replace(":", "-")
    if not list(folder.glob("*.jar")):
        fetch(package, folder)
    assert list(folder.glob("*.jar")), f"could not fetch {package}"
    return sorted(map(str, folder.glob("*.jar")))


@pytest.fixture
def postgres():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or Path(shutil.which("initdb")).parent
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        subprocess.run(
            [programs / "initdb", "-D", f"{folder}/db", "-U", "tester", "-A", "trust"],
            user=user,
            cwd=folder,
            check=True,
            capture_output=True,
        )
        start = [programs / "postgres", "-D", f"{folder}/db", "-p", port, "-h", "127.0.0.1", "-k", folder]
        with server(start, port, f"{folder}/log", user=user, cwd=folder):
            wait_for(lambda: "ready to accept" in Path(folder, "log").read_text())
            psql = [programs / "psql", "-h", "127.0.0.1", "-p", port, "-U", "tester", "-At", "postgres", "-c"]
            yield f"jdbc:postgresql://127.0.0.1:{port}/postgres", lambda sql: command(*psql, sql).split()


def test_omop_from_and_to_postgres(postgres, tmp_path):
    url, sql = postgres
    sql("""create table note as select n as note_id, n / 2 as person_id,
            date '2024-05-01' + n as note_date from generate_series(0, 19) n;
        create table note_nlp as select n as note_id, 201826 as note_nlp_concept_id, (n < 4)::int::text as term_exists,
            '3' as "offset", 'text' as snippet from generate_series(0, 19) n;
        create table cohort (cohort_definition_id int, subject_id bigint, cohort_start_date date, cohort_end_date date);
        insert into cohort values (1, 5, '2020-01-01', '2020-01-01'), (7, 99, '2020-01-01', '2020-01-01')""")
    settings = config(
        tmp_path / "c.yaml",
        mentions=[f"{url}#note_nlp"],
        knowledge=[write_csv(tmp_path / "k.csv", [{"subject": "C0000002", "predicate": "ISA", "object": "C0000001"}])],
        input={
            "notes": f"{url}#note",
            "concept_map": write_csv(tmp_path / "map.csv", [{"concept_id": 201826, "cui": "C0000002"}]),
        },
        phenotypes=[{"name": "d", "seeds": ["C0000001"], "cohort_id": 7}],
        nightly={"omop_cohort": f"{url}#cohort"},
    )
    submit = [ROOT / "submit.sh", "--jars", ",".join(jars_of("org.postgresql:postgresql:42.7.15"))]
    credentials = {"PHENOSPARK_JDBC_USER": "tester", "PHENOSPARK_JDBC_DRIVER": "org.postgresql.Driver"}
    for expected in ("rescored", "already published"):
        assert expected in command(
            *submit, "nightly", "--config", settings, "--as-of", "2025-01-01", "--store", tmp_path / "s", **credentials
        )
        assert sql("select * from cohort order by 1, 2") == [
            "1|5|2020-01-01|2020-01-01",
            "7|0|2024-05-01|2025-01-01",
            "7|1|2024-05-03|2025-01-01",
        ]
    assert sql("select count(*) from information_schema.tables where table_name like 'cohort%'") == ["1"]


def test_input_and_store_on_s3(hospital, labelled, tmp_path):
    port, hadoop = free_port(), next(spark_home().glob("jars/hadoop-client-api-*.jar")).stem.rpartition("-")[2]
    moto = virtual_environment(tmp_path / "moto", "moto[s3]", "flask", "flask-cors", "waitress") / "bin/python"
    s3a = {
        "endpoint": f"http://127.0.0.1:{port}", "endpoint.region": "us-east-1", "path.style.access": "true",
        "access.key": "test", "secret.key": "test", "retry.limit": "1",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",  # asks no other host
    }  # fmt: skip
    class_path = os.pathsep.join(jars_of(f"org.apache.hadoop:hadoop-aws:{hadoop}"))
    properties = {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()} | {
        "spark.driver.extraClassPath": class_path
    }
    shared = ["--config", config(tmp_path / "c.yaml", spark=properties), "--store", "s3a://ward/store"]
    with server([moto, "-c", S3_SERVER, port], port, tmp_path / "log"):
        s3 = pyarrow.fs.S3FileSystem(
            access_key="test",
            secret_key="test",
            region="us-east-1",
            endpoint_override=s3a["endpoint"],
            allow_bucket_creation=True,
        )
        s3.create_dir("ward")
        for name in ("mentions", "knowledge"):
            pyarrow.fs.copy_files(
                str(hospital / f"{name}.parquet"), f"ward/{name}/1.parquet", destination_filesystem=s3
            )
        job = [
            "nightly",
            "--mentions",
            "s3a://ward/mentions",
            "--knowledge",
            "s3a://ward/knowledge",
            "--seeds",
            hospital / "seeds.csv",
            *shared,
        ]
        phenospark(*job, "--as-of", "2025-01-01")
        assert "0 patients rescored" in phenospark(*job, "--as-of", "2025-01-02")
        phenospark("export", "labels", *shared, "--to", tmp_path / "labels.parquet")
    assert keyed(pq.read_table(tmp_path / "labels.parquet").to_pylist(), "score") == keyed(
        exported(labelled, "labels"), "score"
    )
