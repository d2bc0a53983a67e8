"""Train on several ranks: mpiexec -n 2 python examples/data_parallel.py. It also runs alone."""

import argparse

import numpy as np
from tqdm import trange

import headrace as hr
from headrace import distribute

BATCH = 96  # over all ranks


def batch_of(step):
    """Points on two interleaved spirals, and which spiral each is on."""
    random = np.random.default_rng(step)
    labels, turn = random.integers(2, size=BATCH), random.uniform(0.5, 7, BATCH)
    angle = turn + np.pi * labels
    return np.stack([turn * np.cos(angle), turn * np.sin(angle)], 1) / 2, labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600, help="the step to stop at (default: 600)")
    parser.add_argument("--checkpoints", help="a folder to resume from and save to")
    options = parser.parse_args()
    distribute.init()
    rank, size = distribute.rank(), distribute.size()

    hr.set_random_seed(0)
    x, y = hr.placeholder(hr.float32, [None, 2]), hr.placeholder(hr.int32, [None])
    logits = hr.layers.dense(hr.layers.dense(hr.layers.dense(x, 64, hr.tanh), 64, hr.tanh), 2)
    loss = hr.losses.sparse_softmax_cross_entropy(y, logits)
    step = hr.train.create_global_step()
    train = distribute.DistributedOptimizer(hr.train.AdamOptimizer(5e-3)).minimize(loss, step)
    mean_loss, saver = distribute.all_reduce(loss, average=True), hr.train.Saver()

    def share(number):
        return dict(zip((x, y), [array[rank::size] for array in batch_of(number)], strict=True))

    with hr.Session() as session:
        session.run(hr.global_variables_initializer())
        if (
            rank == 0
            and options.checkpoints
            and (latest := hr.train.latest_checkpoint(options.checkpoints))
        ):
            saver.restore(session, latest)
        session.run(distribute.broadcast_variables(0))
        for number in trange(session.run(step), options.steps, desc="training", disable=rank > 0):
            session.run(train, share(number))
        value = session.run(mean_loss, share(options.steps))
        if rank == 0:
            print(f"loss after {session.run(step)} steps on {size} ranks: {value:.5f}")
            if options.checkpoints:
                saver.save(session, f"{options.checkpoints}/spirals", step)


if __name__ == "__main__":
    main()
