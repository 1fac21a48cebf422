"""A model of each family in GluonNLP, at a small size: imperative, hybridized and exported."""

import gluonnlp as nlp
import numpy as np
import pytest
from gluonnlp import model as m

from mxnet import autograd, gluon, nd
from tests.libraries.scenarios import check_prediction, check_training, expect_all, leaves, noise, normal, seeded

VOCAB = nlp.Vocab(nlp.data.count_tokens("abcdefg"))
WORDS, UNITS = len(VOCAB), 8


def tokens(*shape, below=WORDS, seed=0):
    return nd.array(np.abs(noise(*shape, seed=seed) * 1000).astype(int) % below)


BATCH, LENGTHS, POSITIONS = tokens(2, 5), nd.array([5, 3]), nd.array([[1, 4], [0, 2]])
TYPES, MASK = tokens(2, 5, below=2), nd.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
ATTENDED = (
    normal(2, 3, UNITS),
    normal(2, 5, UNITS, seed=1),
    normal(2, 5, UNITS, seed=2),
    MASK.expand_dims(1).repeat(3, 1),
)
SAMPLED = nd.array([1, 4, 4, 7]), normal(4).exp(), normal(2, 5).exp()
SIZES = {"units": UNITS, "hidden_size": 12, "num_heads": 2}


def bert_encoder(**settings):
    return m.BERTEncoder(max_length=6, **SIZES, **settings)


def bert(**settings):
    return m.BERTModel(bert_encoder(), WORDS, 2, UNITS, UNITS, **settings)


def translator():
    parts = m.transformer.get_transformer_encoder_decoder(num_layers=1, max_src_length=9, max_tgt_length=9, **SIZES)
    return m.translation.NMTModel(VOCAB, VOCAB, *parts, embed_size=UNITS, share_embed=True, tie_weights=True)


class Elmo(m.ELMoBiLM):
    def hybrid_forward(self, F, inputs, states, mask=None):
        return super().hybrid_forward(F, inputs, [list(side) for side in states], mask)  # It writes to the lists.


def elmo():
    return Elmo("lstmpc", 4, [[1, 2], [2, 3]], 3, WORDS, 1, "relu", 4, 4, 6, 4, 2, cell_clip=0.5, proj_clip=0.3)


def awd(kind, **rates):
    rates = dict.fromkeys(["dropout", "weight_drop", "drop_h", "drop_i", "drop_e"], 0) | rates
    return kind("lstm", WORDS, UNITS, 6, 2, tie_weights=True, **rates)


#: How to make each model, and its inputs.
MODELS = {
    "BERT": (bert, (BATCH, TYPES, LENGTHS, POSITIONS)),
    "BERTClassifier": (
        lambda: m.BERTClassifier(bert(use_decoder=False, use_classifier=False), 3),
        (BATCH, TYPES, LENGTHS),
    ),
    "BERTEncoder": (
        lambda: bert_encoder(output_attention=True, output_all_encodings=True, activation="approx_gelu"),
        (normal(5, 2, UNITS), None, LENGTHS),
    ),
    "RoBERTa": (lambda: m.RoBERTaModel(bert_encoder(), WORDS, UNITS, UNITS), (BATCH, LENGTHS, POSITIONS)),
    "DistilBERT": (lambda: m.DistilBERTModel(bert_encoder(), WORDS, UNITS, UNITS), (BATCH, LENGTHS)),
    "ELMo": (elmo, (tokens(2, 5, 4), elmo().begin_state(nd.zeros, batch_size=2))),
    "AWD-LSTM": (lambda: awd(m.AWDRNN), (BATCH,)),
    "AWD-LSTM for training": (lambda: awd(m.train.AWDRNN), (BATCH,)),
    "StandardRNN": (lambda: m.StandardRNN("gru", WORDS, UNITS, UNITS, 2, 0, True), (BATCH,)),
    "StandardRNN for training": (lambda: m.train.StandardRNN("rnn_tanh", WORDS, 4, 6, 1, 0), (BATCH,)),
    "BigRNN": (lambda: m.BigRNN(WORDS, 4, 6, 1, 4), (BATCH, [normal(5, 4), normal(5, 6)])),
    "BigRNN for training": (
        lambda: m.train.BigRNN(WORDS, 4, 6, 1, 4, 4, sparse_weight=False),
        (BATCH, tokens(2, 5, seed=1), [normal(5, 4), normal(5, 6)], SAMPLED),
    ),
    "TransformerEncoder": (lambda: m.TransformerEncoder(max_length=6, **SIZES), (ATTENDED[1], None, LENGTHS)),
    "Transformer": (translator, (BATCH, tokens(2, 4, seed=1), LENGTHS, nd.array([2, 4]))),
    "dot attention": (lambda: m.DotProductAttentionCell(UNITS, normalized=True), ATTENDED),
    "Luong attention": (lambda: m.DotProductAttentionCell(UNITS, luong_style=True), ATTENDED),
    "MLP attention": (lambda: m.MLPAttentionCell(4, normalized=True), ATTENDED),
    "multi-head attention": (lambda: m.MultiHeadAttentionCell(m.DotProductAttentionCell(), 4, 4, 6, 2), ATTENDED),
    "character CNN": (
        lambda: m.ConvolutionalEncoder(UNITS, (2, 3), (1, 2), output_size=4),
        (normal(5, 2, UNITS), MASK.T),
    ),
    "Highway": (lambda: m.Highway(UNITS, 2), (normal(3, UNITS),)),
    "ISDense": (lambda: m.ISDense(WORDS, 4, UNITS), (ATTENDED[1], SAMPLED, BATCH)),
    "NCEDense": (lambda: m.NCEDense(WORDS, 4, UNITS, sparse_grad=False), (ATTENDED[1], SAMPLED, BATCH)),
    "word embedding": (
        lambda: m.train.CSREmbeddingModel(VOCAB.token_to_idx, 4),
        (nd.one_hot(BATCH[0], WORDS).tostype("csr"),),
    ),
    "fastText": (
        lambda: m.train.FasttextEmbeddingModel(
            VOCAB.token_to_idx, nlp.vocab.create_subword_function("NGramHashes", num_subwords=5), 4
        ),
        (normal(3, WORDS + 5).relu().tostype("csr"),),
    ),
}
NOT_HYBRID = {"BigRNN", "BigRNN for training", "Transformer"}


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients(name, expect, tmp_path):
    make, inputs = MODELS[name]
    net = seeded(make())
    check_prediction(expect, net, *inputs)
    check_training(expect, net, *inputs, tol=1e-4, gradient_tol=1e-3)
    if name not in NOT_HYBRID:
        net.export(str(tmp_path / "net"))
        arrays = leaves(inputs)
        names = [f"data{at}" for at in range(len(arrays))] if len(arrays) > 1 else ["data"]
        served = gluon.SymbolBlock.imports(str(tmp_path / "net-symbol.json"), names, str(tmp_path / "net-0000.params"))
        expect_all(expect, "prediction", served(*arrays))


@pytest.mark.parametrize("hybridize", [False, True])
def test_weight_drop_draws_afresh_and_spares_the_weight(hybridize, expect):
    net = seeded(awd(m.train.AWDRNN, weight_drop=0.5))
    net.hybridize(hybridize)
    weight = net.encoder[0].l0_h2h_weight
    dropped = []
    for _ in range(2):
        with autograd.record():
            loss = net(BATCH)[0].square().sum()
        loss.backward()
        dropped.append(weight.grad().asnumpy() == 0)
    assert 0.3 < dropped[0].mean() < 0.7 and (dropped[0] != dropped[1]).any()
    expect("prediction", net(BATCH)[0])
    gluon.Trainer(net.collect_params(), "sgd").step(1)
    assert weight.data().asnumpy().all()


def test_elmo_with_a_mask(expect):
    """The library multiplies by its mask in a way that only arrays allow."""
    expect_all(expect, "layers", seeded(elmo())(*MODELS["ELMo"][1], MASK))


def test_a_cache_model(expect):
    net = m.train.CacheCell(seeded(awd(m.AWDRNN)), WORDS, window=2, theta=0.6, lambdas=0.2)
    words, history, states = None, None, None
    for turn in range(2):
        result = _, words, history, states = net(tokens(4, 1, seed=turn), tokens(4, 1, seed=9), words, history, states)
        expect_all(expect, f"turn {turn}", result)


def test_a_big_rnn_learns_with_sparse_weights(expect):
    net = seeded(m.train.BigRNN(WORDS, 4, 6, 1, 4, 4))
    trainer = gluon.Trainer(net.collect_params(), "adagrad", {"learning_rate": 0.1, "eps": 1})
    losses = []
    for _ in range(3):
        with autograd.record():
            scores, _, labels = net(BATCH, tokens(2, 5, seed=1), net.begin_state(batch_size=5), SAMPLED)
            loss = gluon.loss.SoftmaxCELoss()(scores, labels).sum()
        loss.backward()
        trainer.step(1)
        losses.append(loss.asscalar())
    expect("losses", losses)


class Decoder(gluon.HybridBlock):
    """One step of a language model, as the samplers call it."""

    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.embedding, self.cell = gluon.nn.Embedding(WORDS, 4), gluon.rnn.LSTMCell(4, input_size=4)
            self.scores = gluon.nn.Dense(WORDS, in_units=4)

    def state_info(self, batch_size=0):
        return self.cell.state_info(batch_size)

    def hybrid_forward(self, F, words, states):
        output, states = self.cell(self.embedding(words), states)
        return self.scores(output).log_softmax(), states


START = nd.array([4, 6]), [normal(2, 4), normal(2, 4, seed=1)]


@pytest.mark.parametrize("end", [3, 5, 8])
def test_beam_search(end, expect):
    decoder = seeded(Decoder(), gain=3)
    expect_all(expect, "beams", m.BeamSearchSampler(3, decoder, end, max_length=5)(*START))


@pytest.mark.parametrize("end", [3, 5, 8])
def test_beam_search_in_one_graph(end, expect, request):
    sampler = m.HybridBeamSearchSampler(2, 3, seeded(Decoder(), gain=3), end, max_length=5, vocab_size=WORDS)
    expect_all(expect, "beams", sampler(*START))
    if not request.config.getoption("record"):  # MXNet cannot infer the dtypes in its `cond`.
        sampler.hybridize()
        expect_all(expect, "beams", sampler(*START))


def test_translation_by_beam_search(expect):
    net = seeded(translator())
    net.hybridize()
    states = net.decoder.init_state_from_encoder(net.encode(BATCH, valid_length=LENGTHS)[0], LENGTHS)

    def decode(words, states):
        scores, states, _ = net.decode_step(words, states)
        return scores.log_softmax(), states

    expect_all(expect, "beams", m.BeamSearchSampler(2, decode, 3, max_length=4)(nd.array([2, 2]), states))


@pytest.mark.parametrize("top_k", [None, 3])
def test_sampled_sequences(top_k, expect):
    sampler = m.SequenceSampler(2000, seeded(Decoder(), gain=3), 3, max_length=2, temperature=0.7, top_k=top_k)
    samples, scores, lengths = sampler(*START)
    expect_all(expect, "kinds", [nd.zeros_like(each) for each in (samples, scores, lengths)])
    expect("frequencies", 1 + nd.one_hot(samples[:, :, 1:3], WORDS).mean(1), 0.04)
