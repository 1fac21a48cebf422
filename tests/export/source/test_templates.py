"""Each row of the operator table that has a template gives the operator's values as PyTorch source."""

import pytest
import torch

import mxnet as mx
from relight._core.ops import registry
from relight._export.model import LayerError, Model
from relight._export.source.registry import template_for
from relight._export.verification import _is_random
from tests.export.source.writing import assert_agrees, outputs_of, written
from tests.operators import running
from tests.operators.table import families

#: The operators that have settings which cannot be written.
PARTLY = """BatchNorm BatchNorm_v1 LayerNorm GroupNorm _image_normalize _image_resize _npi_pad _slice_assign
_slice_assign_scalar _zeros_without_dtype im2col col2im _contrib_DeformableConvolution""".split()
#: Edge cases in which PyTorch's own layer differs, so that the check of a conversion refuses them.
DIFFERING = {
    "cbrt: cubes",
    "_npi_ldexp: a power that overflows alone",
    "GridGenerator: one pixel",
    "InstanceNorm: one place",
    "_npi_around: more places than there are",
    "_random_negative_binomial: defaults",
    "_random_negative_binomial_like: defaults",
}


def rows(family):
    for case in family.CASES:
        is_whole = all(values.size for values in case.values(case.dtypes[0]))
        if is_whole and str(case) not in DIFFERING and template_for(registry.get(case.op)):
            yield case


FAMILIES = {name: cases for name, family in families().items() if (cases := list(rows(family)))}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("family", FAMILIES)
def test_templates_give_their_operators_values(family):
    """The first input is the model's, and the others are its weights, so that layers become modules."""
    for case in FAMILIES[family]:
        dtype = case.dtypes[0]
        with mx.np_shape(case.np_shape):
            given = {f"in{at}": array.handle for at, array in enumerate(running.arrays_for(case, dtype))}
            graph = running.call(mx.sym, case, dtype, list(map(mx.sym.var, given))).handle
        model = Model(graph, {name: array for name, array in given.items() if name != "in0"}, case.np_shape)
        feed = {name: given[name] for name in model.inputs}
        try:
            _, module = written(model, feed)
            if any(map(_is_random, model.graph.nodes)):
                found = outputs_of(module, [array.tensor for array in feed.values()])
                assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.tensor.dtype) for x in model.run(feed)]
            else:
                assert_agrees(model, module, feed)
        except LayerError:
            assert case.op in PARTLY
        except Exception as error:
            error.add_note(f"The row is {case}.")
            raise


@pytest.mark.parametrize("name", ["normal", "uniform", "gamma", "exponential", "poisson", "negative_binomial"])
def test_draws_have_the_original_s_mean_and_spread(name):
    first, second = (
        mx.sym.var("first"),
        mx.sym.var("first") / 4 if name == "negative_binomial" else mx.sym.var("first") + 1,
    )
    parameters = [first] if name in ("exponential", "poisson") else [first, second]
    model = Model(getattr(mx.sym, f"sample_{name}")(*parameters, shape=20000).handle, {}, False)
    feed = {"first": mx.nd.array([2, 3]).handle}
    torch.manual_seed(0)
    mx.random.seed(0)
    found, expected = written(model, feed)[1](feed["first"].tensor), model.run(feed)[0].tensor
    torch.testing.assert_close(torch.std_mean(found, 1), torch.std_mean(expected, 1), rtol=0.08, atol=0)
