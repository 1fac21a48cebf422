"""What GluonNLP has around its models: losses, the optimizer, batching, loaders, embeddings and training utilities."""

import gluonnlp as nlp
import numpy as np
import pytest
from gluonnlp.data import batchify

import mxnet as mx
from mxnet import autograd, gluon, nd
from tests.libraries.scenarios import expect_all, noise, normal, seeded, uneven_sum

LABELS = nd.array([[0, 3, 1], [2, 2, 0]])
SENTENCES = [(np.arange(1 + at * 3 % 7), at % 2) for at in range(12)]

#: Each takes scores, and then these.
LOSSES = {
    "activation": (lambda: nlp.loss.ActivationRegularizationLoss(2), []),
    "temporal": (lambda: nlp.loss.TemporalActivationRegularizationLoss(2), []),
    "masked": (nlp.loss.MaskedSoftmaxCELoss, [LABELS, nd.array([3, 1])]),
    "smoothing": (lambda: nlp.loss.LabelSmoothing(units=4, sparse_label=False), []),
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses(name, expect):
    make, others = LOSSES[name]
    block, scores = make(), normal(2, 3, 4)
    scores.attach_grad()
    for active in False, name != "temporal":  # That one slices in a way that only arrays allow.
        block.hybridize(active)
        with autograd.record():
            total = uneven_sum(loss := block(scores, *others))
        total.backward()
        expect_all(expect, "loss and gradient", [loss, scores.grad])


def small_network(contexts=None):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(4, "tanh", in_units=3), gluon.nn.Dense(2, in_units=4))
    seeded(net).collect_params().reset_ctx(contexts or mx.cpu())
    return net


def weights(net):
    return [each.data(mx.cpu()) for each in net.collect_params().values()]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("aggregated", [1, 3])
def test_bert_adam(dtype, aggregated, expect, tmp_path, monkeypatch):
    monkeypatch.setenv("MXNET_OPTIMIZER_AGGREGATION_SIZE", str(aggregated))
    net = small_network()
    net.cast(dtype)
    settings = {"learning_rate": 0.05, "wd": 0.1, "clip_gradient": 0.4, "multi_precision": dtype == "float16"}
    trainer = gluon.Trainer(net.collect_params(), "bertadam", settings)
    for step in range(3):
        for each in net.collect_params().values():
            with autograd.record():
                loss = each.data() * normal(*each.shape, seed=step).astype(dtype)
            loss.backward()
        trainer.step(2)
        nlp.utils.save_states(trainer, str(tmp_path / "states"))
        nlp.utils.load_states(trainer, str(tmp_path / "states"))
    expect_all(expect, "weights", weights(net), 2e-3 if dtype == "float16" else 1e-4)


class Replica(nlp.utils.Parallelizable):
    def __init__(self, net):
        self.net = net

    def forward_backward(self, x):
        with autograd.record():
            loss = self.net(x).square().sum()
        loss.backward()
        return loss


def test_threads_train_replicas_and_clip_their_gradients(expect):
    contexts = [mx.cpu(0), mx.cpu(1)]
    net = small_network(contexts)
    net.hybridize(static_alloc=True)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}, update_on_kvstore=False)
    parallel, norms = nlp.utils.Parallel(2, Replica(net)), []
    for step in range(4):
        for part in gluon.utils.split_and_load(normal(6, 3, seed=step), contexts):
            parallel.put(part)
        assert all(parallel.get().asscalar() > 0 for _ in contexts)
        trainer.allreduce_grads()
        norms.append(nlp.utils.clip_grad_global_norm(net.collect_params().values(), 1.5).asscalar())
        trainer.update(1)
    expect("norms", norms)
    expect_all(expect, "weights", weights(net))


def test_a_gradient_that_is_not_finite_is_reported():
    net = small_network()
    net[0].weight.grad()[0, 0] = np.inf
    with pytest.warns(UserWarning, match="nan or inf"):
        nlp.utils.clip_grad_global_norm(net.collect_params().values(), 1)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "thread_pool": True}], ids=str)
def test_sharded_buckets(workers, expect):
    sampler = nlp.data.FixedBucketSampler([len(words) for words, _ in SENTENCES], 2, num_buckets=2, num_shards=2)
    collate = batchify.Tuple(batchify.Pad(pad_val=-1, ret_length=True, round_to=2), batchify.Stack("float32"))
    batches = list(nlp.data.ShardedDataLoader(SENTENCES, batch_sampler=sampler, batchify_fn=collate, **workers))
    expect_all(expect, "batches", batches)


def test_padding_and_stacking_arrays(expect):
    rows = [{"words": nd.arange(1 + at, dtype="int32"), "image": normal(2, 2, seed=at)} for at in range(3)]
    expect_all(expect, "batch", batchify.Dict({"words": batchify.Pad(pad_val=9), "image": batchify.Stack()})(rows))


def read_numbers(path):
    return gluon.data.ArrayDataset(*np.loadtxt(path[0] if isinstance(path, list) else path, unpack=True))


def in_pairs(dataset):
    return gluon.data.BatchSampler(gluon.data.SequentialSampler(len(dataset)), 2)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_over_many_files(workers, expect, tmp_path):
    for at in range(2):
        np.savetxt(tmp_path / f"{at}.txt", noise(4, 3, seed=at))
    files = nlp.data.SplitSampler(2, shuffle=False)
    counts = {"num_dataset_workers": workers, "num_batch_workers": workers}
    loader = nlp.data.DatasetLoader(str(tmp_path / "*.txt"), files, read_numbers, in_pairs, **counts)
    expect_all(expect, "batches", list(loader))


def test_batches_for_language_models_and_embeddings(expect):
    corpus = list("abracadabra" * 2)
    vocab = nlp.Vocab(nlp.data.count_tokens(corpus))
    expect_all(expect, "corpus", list(batchify.CorpusBPTTBatchify(vocab, 4, 2)(gluon.data.SimpleDataset(corpus))))
    stream = nlp.data.SimpleDataStream([gluon.data.SimpleDataset([corpus[:7], corpus[7:]])])
    batches = batchify.StreamBPTTBatchify(vocab, 4, 2, sampler="sequential")(stream)
    expect_all(expect, "stream", list(nlp.data.PrefetchingStream(batches)))


@pytest.mark.parametrize("hybridize", [False, True])
def test_negative_samples_follow_their_weights(hybridize):
    sampler = nlp.data.UnigramCandidateSampler(nd.array([1, 2, 0, 5]))
    sampler.initialize()
    sampler.hybridize(hybridize)
    counts = np.bincount(sampler(nd.zeros((50, 100))).asnumpy().astype(int).ravel())
    np.testing.assert_allclose(counts / 5000, [0.125, 0.25, 0, 0.625], atol=0.03)


def test_embeddings_from_a_file_and_their_evaluation(expect, tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text(
        "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip("abcdefgh", noise(8, 4), strict=True))
    )
    nlp.embedding.TokenEmbedding.from_file(str(path), allow_extend=True).serialize(str(tmp_path / "saved.npz"))
    vocab = nlp.Vocab(nlp.data.count_tokens("abcdefghz"))
    vocab.set_embedding(nlp.embedding.TokenEmbedding.deserialize(str(tmp_path / "saved.npz")))
    vocab.embedding["z"] = nd.ones(4)
    expect("vectors", vocab.embedding[["a", "z", "unheard"]])

    vectors, words = vocab.embedding.idx_to_vec, [nd.array([4 + at, 8 + at]) for at in range(3)]
    evaluation = nlp.embedding.evaluation
    blocks = {name: evaluation.WordEmbeddingAnalogy(vectors[4:], name, k=2) for name in ("ThreeCosMul", "ThreeCosAdd")}
    for name, block in (blocks | {"similarity": evaluation.WordEmbeddingSimilarity(vectors[4:])}).items():
        block.initialize()
        for active in False, True:
            block.hybridize(active)
            expect(name, block(*[each - 4 for each in words[: 2 + (name in blocks)]]))


def test_initializers(expect):
    net = nlp.model.Highway(40, 1)
    net.initialize(nlp.initializer.TruncNorm(stdev=0.5))
    weight, bias = (each.data() for each in net.collect_params().values())
    expect("bias", bias)
    expect("spread", [weight.asnumpy().std(), weight.abs().max().asscalar()], 0.05)
