"""Some patients' rows of a stored table. Local files are filtered as they are read, so the JVM never sees the rest."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame

from phenospark.arrays import per_value
from phenospark.readers.local_parquet import Output, Scan
from phenospark.spark.kernels import Tables, map_tables
from phenospark.tables import Table


@dataclass(frozen=True)
class PatientFilter:
    ids: pa.Array
    frame: DataFrame  # the same, as `patient_id`
    inverted: bool = False  # to keep everyone else instead

    def joined(self, rows: DataFrame) -> DataFrame:
        return rows.join(self.frame, "patient_id", "left_anti" if self.inverted else "left_semi")

    def rows(self, scan: Scan, table: Table) -> DataFrame:
        return map_tables(*self.feeding(scan, iter), table.schema) if scan.files else self.joined(scan.frame)

    def feeding(self, scan: Scan, kernel: Callable[[Tables], Output]) -> tuple[DataFrame, Callable[[Tables], Output]]:
        """As `Scan.feeding`, with only the wanted rows."""
        if not scan.files:
            return self.joined(scan.frame), kernel
        ids, inverted = self.ids, self.inverted  # a kernel cannot hold `self`, which has a DataFrame

        def wanted(tables: Tables) -> Tables:
            listed = set(ids.to_pylist())  # hashed once: Arrow's `is_in` would do it again for every batch
            for rows in tables:
                yield rows.filter(per_value(rows["patient_id"], lambda one: (one in listed) != inverted, pa.bool_()))

        return scan.feeding(lambda tables: kernel(wanted(tables)))
