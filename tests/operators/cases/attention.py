from tests.operators.table import FLOATS, Case, Refusal, uniform

PREFIX = "_contrib_interleaved_matmul_"
# A batch of 2, with 3 heads of size 2, and lengths 4 and 5.
SELF, QUERIES, MEMORY = uniform(4, 2, 18), uniform(4, 2, 6), uniform(5, 2, 12)

CASES = [
    Case(f"{PREFIX}selfatt_qk", "three heads", SELF, heads=3, dtypes=FLOATS),
    Case(f"{PREFIX}selfatt_qk", "one step", uniform(1, 2, 6), heads=1, dtypes=FLOATS),
    Case(f"{PREFIX}selfatt_valatt", "three heads", SELF, uniform(6, 4, 4), heads=3, dtypes=FLOATS),
    Case(f"{PREFIX}encdec_qk", "other lengths", QUERIES, MEMORY, heads=3, dtypes=FLOATS),
    Case(f"{PREFIX}encdec_valatt", "other lengths", MEMORY, uniform(6, 4, 5), heads=3, dtypes=FLOATS),
    Case("_contrib_div_sqrt_dim", "any", uniform(2, 3), dtypes=FLOATS),
]

REFUSED = [
    Refusal(f"{PREFIX}selfatt_qk", "uneven heads", SELF, heads=4, says=r"18, not a multiple of 4 \* 3"),
    Refusal(f"{PREFIX}selfatt_qk", "no heads", SELF, heads=0, says="heads must be positive"),
    Refusal(f"{PREFIX}encdec_qk", "other batch", QUERIES, uniform(5, 3, 12), heads=3, says="keys_values has shape"),
    Refusal(f"{PREFIX}encdec_valatt", "other length", MEMORY, uniform(6, 4, 4), heads=3, says="attention has shape"),
]
