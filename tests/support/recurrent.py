"""The model of the checkpoints in tests/formats/recurrent-1, which an earlier release wrote."""

import numpy as np

import headrace as hr

cells = hr.nn.rnn_cell


def recurrent_model(steps):
    """A training step, the outputs with dropout off, and the feeds."""
    x, keep = hr.placeholder(hr.float32, [2, steps, 2]), hr.placeholder_with_default(1.0, [])
    lstm = cells.DropoutWrapper(cells.LSTMCell(3, True, num_proj=2), keep, keep, keep, seed=1)
    stack = cells.MultiRNNCell([lstm, cells.ResidualWrapper(cells.GRUCell(2))])
    y = hr.nn.dynamic_rnn(stack, x, [steps, 2], dtype=hr.float32)[0]
    both = hr.nn.bidirectional_dynamic_rnn(
        cells.BasicLSTMCell(1), cells.BasicRNNCell(1), y, dtype=hr.float32
    )[0]
    y = hr.layers.dense(hr.concat(both, 2), 1)
    train = hr.train.MomentumOptimizer(0.1, 0.9).minimize(hr.reduce_mean(hr.square(y - 1)))
    feeds = {x: np.sin(np.arange(steps * 4)).reshape(2, steps, 2)}
    return train, y[:, :3, 0], feeds, feeds | {keep: 0.7}
