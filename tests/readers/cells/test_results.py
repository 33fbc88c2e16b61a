import pyarrow as pa

from phenospark.readers.cells.results import split_result, split_results

PARTS = {
    "LOINC:2345-7:high": ("LOINC:2345-7", "high"),
    "a:low:abnormal": ("a:low", "abnormal"),
    "C0000001": ("C0000001", None),
    "ICD10:highest": ("ICD10:highest", None),
    ":low": (":low", None),
}


def test_a_result_is_its_test_and_direction_alone_or_in_a_column():
    assert {cui: split_result(cui) for cui in PARTS} == PARTS
    tests, directions = split_results(pa.array(list(PARTS)))
    assert list(zip(tests.to_pylist(), directions.to_pylist(), strict=True)) == list(PARTS.values())
