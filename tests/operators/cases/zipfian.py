from tests.operators.table import Case, Refusal

CASES = [Case("_sample_unique_zipfian", "rows", range_max=20, shape=(2, 8), dtypes=("int64",), random=True)]
REFUSED = [
    Refusal("_sample_unique_zipfian", "too many", range_max=3, shape=(1, 4), says="4 different classes"),
    Refusal("_sample_unique_zipfian", "one axis", range_max=3, shape=(2,), says="shape must be"),
]
