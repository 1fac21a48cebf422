import pytest

from mxnet.lr_scheduler import CosineScheduler, FactorScheduler, MultiFactorScheduler, PolyScheduler

SCHEDULES = [
    (lambda: FactorScheduler(2, 0.5, 0.2, base_lr=1), [1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.2, 0.2, 0.2]),
    (lambda: FactorScheduler(3, 0.5, base_lr=1, warmup_steps=2, warmup_begin_lr=0.2), [0.2, 0.6, 1, 1, 0.5]),
    (lambda: MultiFactorScheduler([1, 3], 0.1, base_lr=1), [1, 1, 0.1, 0.1, 0.01, 0.01]),
    (lambda: PolyScheduler(4, 1, warmup_steps=2, warmup_begin_lr=0.1, warmup_mode="constant"), [0.1, 0.1, 1, 0.25, 0]),
    (lambda: PolyScheduler(2, 1, warmup_steps=2), [0, 0.5, 0, 0]),
    (lambda: CosineScheduler(3, 5, final_lr=1), [5, 4, 2, 1, 1]),
]


@pytest.mark.parametrize(("make", "rates"), SCHEDULES)
def test_rates(make, rates):
    assert list(map(make(), range(len(rates)))) == pytest.approx(rates)


@pytest.mark.parametrize(("make", "rates"), SCHEDULES)
def test_a_resumed_run_may_start_anywhere(make, rates):
    assert [make()(update) for update in range(len(rates))] == pytest.approx(rates)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FactorScheduler(0), "start at 1"),
        (lambda: FactorScheduler(1, 2), "at most 1"),
        (lambda: MultiFactorScheduler([2, 2]), "increase"),
        (lambda: PolyScheduler(0), "max_update"),
        (lambda: CosineScheduler(5, warmup_steps=-1), "negative"),
        (lambda: CosineScheduler(5, warmup_begin_lr=1), "above base_lr"),
        (lambda: CosineScheduler(5, warmup_mode="cubic"), "warmup_mode"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
