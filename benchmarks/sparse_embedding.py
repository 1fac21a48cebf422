"""Time one training step of a sparse embedding, for the same batch, on tables of 1 and 10 million rows."""

from cases_mxnet import finish
from inputs import labels
from race import median_seconds

from mxnet import autograd, gluon, nd

WIDTH, BATCH = 16, 4096
OPTIMIZERS = {"sgd": {"momentum": 0.9}, "adam": {}, "adagrad": {}, "ftrl": {}}


def training_step(rows, optimizer):
    if optimizer == "ftrl":  # As in MXNet, its steps are lazy only if the weight is row_sparse too.
        table = gluon.contrib.nn.SparseEmbedding(rows, WIDTH)
    else:
        table = gluon.nn.Embedding(rows, WIDTH, sparse_grad=True)
    table.initialize()
    trainer = gluon.Trainer(table.collect_params(), optimizer, OPTIMIZERS[optimizer])
    tokens = nd.array(labels(BATCH, rows), dtype="int64")

    def step():
        with autograd.record():
            loss = table(tokens).square().sum(axis=1)
        loss.backward()
        trainer.step(BATCH)

    return step


def main():
    print(f"{'':10}{'1M rows, ms':>14}{'10M rows, ms':>14}{'ratio':>8}")
    for optimizer in OPTIMIZERS:
        steps = [training_step(rows, optimizer) for rows in (10**6, 10**7)]
        rounds = [[median_seconds(step, finish, seconds=0.2) for step in steps] for _ in range(5)]
        small, large = map(min, zip(*rounds, strict=True))  # In turns, since a shared machine's speed drifts.
        print(f"{optimizer:10}{small * 1e3:14.2f}{large * 1e3:14.2f}{large / small:7.2f}x")


if __name__ == "__main__":
    main()
