"""Delivering the OMOP COHORT table to a database, so that its readers see the old cohorts or the new, never a mix."""

import re
import uuid
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from phenospark.config import Settings
from phenospark.errors import InputError, RunError
from phenospark.pipeline.export import omop_rows
from phenospark.pipeline.stored import Stored
from phenospark.readers.inputs import jdbc_options, jdbc_problem
from phenospark.spark.kernels import map_tables
from phenospark.spark.session import get_session
from phenospark.tables import COHORT, OMOP_COHORT


def replace_cohorts(settings: Settings, stored: Stored, location: str) -> list[str]:
    """Only the rows of this store's cohort ids are replaced: a COHORT table is shared with other tools."""
    options, facts = jdbc_options(location), stored.section.facts
    table = options["dbtable"]
    if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*){0,2}", table):
        raise InputError("the JDBC table to write must be a plain name, such as results.cohort")
    spark = get_session(settings.spark)
    cohort = stored.store.frame(spark, stored.section.tables["cohort"], COHORT)
    if not cohort.where(~cohort["patient_id"].rlike(r"^(0|-?[1-9]\d{0,17})$")).isEmpty():
        raise InputError(
            "OMOP's subject_id is an integer, and some patient ids are not (007 is not 7): export to a file instead"
        )
    rows = map_tables(cohort, lambda batches: (omop_rows(pa.table(batch), facts) for batch in batches), OMOP_COHORT.ddl)
    rows = rows.withColumn("subject_id", rows["subject_id"].cast("bigint"))

    staging, columns = f"{table}_{uuid.uuid4().hex[:8]}", ", ".join(OMOP_COHORT.names)
    ids = ", ".join(str(int(number)) for number in facts["cohort_ids"].values())
    # Spark quotes the columns that it creates, and the statements below must work in every dialect's letter case.
    create = (
        "CREATE TABLE {} (cohort_definition_id INTEGER, subject_id BIGINT, cohort_start_date DATE, cohort_end_date"
        " DATE)"
    )
    try:
        connection, exists = _connect(spark, options)
        try:
            statement = connection.createStatement()
            for name in [staging] if exists else [table, staging]:
                statement.execute(create.format(name))
            try:
                rows.write.format("jdbc").options(**options | {"dbtable": staging}).mode("append").save()
                connection.setAutoCommit(False)
                statement.execute(f"DELETE FROM {table} WHERE cohort_definition_id IN ({ids})")
                written = statement.executeUpdate(
                    f"INSERT INTO {table} ({columns}) SELECT DISTINCT {columns} FROM {staging}"
                )
                connection.commit()
            finally:
                if not connection.getAutoCommit():
                    connection.rollback()
                    connection.setAutoCommit(True)
                statement.execute(f"DROP TABLE {staging}")
        finally:
            connection.close()
    except (PySparkException, Py4JJavaError) as error:
        # A database's own message may quote a row.
        cause = (
            jdbc_problem(location, error)
            if "INSERT" not in str(error)
            else f"the JDBC table {table}: a row was refused"
        )
        raise RunError(f"the store is up to date, but could not write {cause}") from None
    return [f"omop_cohort: {written:,} rows in {table}"]


def _connect(spark: Any, options: dict[str, str]) -> tuple[Any, bool]:
    """Through Spark's own dialects, which can see a driver that came with --jars. Also: does the table exist?"""
    sql = spark._jvm.org.apache.spark.sql
    parsed = sql.execution.datasources.jdbc.JdbcOptionsInWrite(spark._jvm.PythonUtils.toScalaMap(options))
    connection = sql.jdbc.JdbcDialects.get(options["url"]).createConnectionFactory(parsed).apply(-1)
    return connection, sql.execution.datasources.jdbc.JdbcUtils.tableExists(connection, parsed)
