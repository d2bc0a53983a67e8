"""Unrolled encoders and decoders, over lists with an entry for each time step."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import headrace as hr

from ...._src.graph import nest
from .cells import linear
from .wrappers import EmbeddingWrapper, OutputProjectionWrapper

__all__ = [
    "attention_decoder",
    "basic_rnn_seq2seq",
    "embedding_attention_decoder",
    "embedding_attention_seq2seq",
    "embedding_rnn_decoder",
    "embedding_rnn_seq2seq",
    "embedding_tied_rnn_seq2seq",
    "model_with_buckets",
    "one2many_rnn_seq2seq",
    "rnn_decoder",
    "sequence_loss",
    "sequence_loss_by_example",
    "tied_rnn_seq2seq",
]

Steps = Sequence[Any]
Decoded = tuple[list[Any], Any]


def sequence_loss_by_example(
    logits: Steps,
    targets: Steps,
    weights: Steps,
    average_across_timesteps: bool = True,
    softmax_loss_function: Any = None,
    name: str | None = None,
) -> hr.Tensor:
    """Each sequence's weighted cross-entropy."""

    def loss(x: Any, labels: Any) -> Any:
        if softmax_loss_function:
            return softmax_loss_function(labels=labels, logits=x)
        return hr.nn.sparse_softmax_cross_entropy_with_logits(
            labels=hr.reshape(labels, [-1]), logits=x
        )

    total = hr.add_n(
        [
            hr.multiply(loss(x, labels), w)
            for x, labels, w in zip(logits, targets, weights, strict=True)
        ]
    )
    return hr.identity(
        total / (hr.add_n(list(weights)) + 1e-12) if average_across_timesteps else total,
        name or "sequence_loss_by_example",
    )


def sequence_loss(
    logits: Steps,
    targets: Steps,
    weights: Steps,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    softmax_loss_function: Any = None,
    name: str | None = None,
) -> hr.Tensor:
    total = hr.reduce_sum(
        sequence_loss_by_example(
            logits, targets, weights, average_across_timesteps, softmax_loss_function
        )
    )
    return hr.identity(
        total / hr.cast(hr.shape(targets[0])[0], total.dtype) if average_across_batch else total,
        name or "sequence_loss",
    )


def _unrolled(inputs: Steps, state: Any, step: Any, loop_function: Any) -> Decoded:
    outputs: list[Any] = []
    for number, x in enumerate(inputs):
        if number:
            hr.get_variable_scope().reuse_variables()
            with hr.variable_scope("loop_function"):
                x = loop_function(outputs[-1], number) if loop_function else x
        y, state = step(x, state)
        outputs.append(y)
    return outputs, state


def rnn_decoder(
    decoder_inputs: Steps,
    initial_state: Any,
    cell: Any,
    loop_function: Any = None,
    scope: Any = None,
) -> Decoded:
    """Unroll `cell`. A `loop_function` makes each input but the first from the last output."""
    with hr.variable_scope(scope or "rnn_decoder"):
        return _unrolled(decoder_inputs, initial_state, cell, loop_function)


def basic_rnn_seq2seq(
    encoder_inputs: Steps,
    decoder_inputs: Steps,
    cell: Any,
    dtype: Any = hr.float32,
    scope: Any = None,
) -> Decoded:
    with hr.variable_scope(scope or "basic_rnn_seq2seq"):
        _, state = hr.nn.static_rnn(_twin(cell), encoder_inputs, dtype=dtype)
        return rnn_decoder(decoder_inputs, state, cell)


def tied_rnn_seq2seq(
    encoder_inputs: Steps,
    decoder_inputs: Steps,
    cell: Any,
    loop_function: Any = None,
    dtype: Any = hr.float32,
    scope: Any = None,
) -> Decoded:
    with hr.variable_scope("combined_tied_rnn_seq2seq") as outer:
        _, state = hr.nn.static_rnn(
            cell, encoder_inputs, dtype=dtype, scope=scope or "tied_rnn_seq2seq"
        )
        outer.reuse_variables()
        return rnn_decoder(decoder_inputs, state, cell, loop_function, scope or "tied_rnn_seq2seq")


def _twin(cell: Any) -> Any:
    """A cell like this one that has not been called, so that it finds or makes variables where it is."""
    if not isinstance(cell, hr.layers.Layer):
        return cell
    twin = copy.copy(cell)
    for name, value in vars(cell).items():
        if any(isinstance(x, hr.layers.Layer) for x in nest.flatten(value)):
            setattr(twin, name, nest.map_leaves(_twin, value))
    vars(twin).update(built=False, _scope=None, _weights=[], losses=[], updates=[])
    return twin


def _feedback(table: Any, feed_previous: Any, projection: Any, trains_table: bool) -> Any:
    """A loop function that embeds the likeliest symbol."""

    def loop(output: Any, number: int) -> Any:
        logits = output if projection is None else hr.nn.xw_plus_b(output, *projection)
        x = hr.nn.embedding_lookup(table, hr.argmax(logits, 1))
        return x if trains_table else hr.stop_gradient(x)

    return loop if feed_previous else None


def _either_way(decode: Callable[[bool], Decoded], feed_previous: Any) -> Decoded:
    if isinstance(feed_previous, bool):
        return decode(feed_previous)

    def branch(feeds_back: bool) -> Decoded:
        with hr.variable_scope(hr.get_variable_scope(), reuse=None if feeds_back else True):
            return decode(feeds_back)

    decoded: Decoded = hr.cond(
        feed_previous, lambda: branch(True), lambda: branch(False), strict=True
    )
    return decoded


def _embedded(table: Any, ids: Steps) -> list[Any]:
    return [hr.nn.embedding_lookup(table, x) for x in ids]


def embedding_rnn_decoder(
    decoder_inputs: Steps,
    initial_state: Any,
    cell: Any,
    num_symbols: int,
    embedding_size: int,
    output_projection: Any = None,
    feed_previous: bool = False,
    update_embedding_for_previous: bool = True,
    scope: Any = None,
) -> Decoded:
    with hr.variable_scope(scope or "embedding_rnn_decoder"):
        table = hr.get_variable("embedding", [num_symbols, embedding_size])
        loop = _feedback(table, feed_previous, output_projection, update_embedding_for_previous)
        return rnn_decoder(_embedded(table, decoder_inputs), initial_state, cell, loop)


def embedding_rnn_seq2seq(
    encoder_inputs: Steps,
    decoder_inputs: Steps,
    cell: Any,
    num_encoder_symbols: int,
    num_decoder_symbols: int,
    embedding_size: int,
    output_projection: Any = None,
    feed_previous: Any = False,
    dtype: Any = None,
    scope: Any = None,
) -> Decoded:
    with hr.variable_scope(scope or "embedding_rnn_seq2seq", dtype=dtype) as inside:
        encoder = EmbeddingWrapper(_twin(cell), num_encoder_symbols, embedding_size)
        _, state = hr.nn.static_rnn(encoder, encoder_inputs, dtype=inside.dtype)
        cell = (
            OutputProjectionWrapper(cell, num_decoder_symbols)
            if output_projection is None
            else cell
        )
        return _either_way(
            lambda feeds_back: embedding_rnn_decoder(
                decoder_inputs,
                state,
                cell,
                num_decoder_symbols,
                embedding_size,
                output_projection,
                feeds_back,
                isinstance(feed_previous, bool),
            ),
            feed_previous,
        )


def embedding_tied_rnn_seq2seq(
    encoder_inputs: Steps,
    decoder_inputs: Steps,
    cell: Any,
    num_symbols: int,
    embedding_size: int,
    num_decoder_symbols: int | None = None,
    output_projection: Any = None,
    feed_previous: Any = False,
    dtype: Any = None,
    scope: Any = None,
) -> Decoded:
    with hr.variable_scope(scope or "embedding_tied_rnn_seq2seq", dtype=dtype) as inside:
        table = hr.get_variable("embedding", [num_symbols, embedding_size])
        sources, targets = _embedded(table, encoder_inputs), _embedded(table, decoder_inputs)
        cell = (
            OutputProjectionWrapper(cell, num_decoder_symbols or num_symbols)
            if output_projection is None
            else cell
        )
        return _either_way(
            lambda feeds_back: tied_rnn_seq2seq(
                sources,
                targets,
                cell,
                _feedback(table, feeds_back, output_projection, isinstance(feed_previous, bool)),
                inside.dtype,
            ),
            feed_previous,
        )


def attention_decoder(
    decoder_inputs: Steps,
    initial_state: Any,
    attention_states: Any,
    cell: Any,
    output_size: int | None = None,
    num_heads: int = 1,
    loop_function: Any = None,
    dtype: Any = None,
    scope: Any = None,
    initial_state_attention: bool = False,
) -> Decoded:
    """`rnn_decoder` with additive attention over [batch, time, depth] states (Vinyals et al., 2015)."""
    if not decoder_inputs or num_heads < 1:
        raise ValueError("attention_decoder needs one or more inputs, and one or more heads")
    with hr.variable_scope(scope or "attention_decoder", dtype=dtype) as inside:
        depth = int(attention_states.shape[2])
        heads = [
            (
                hr.matmul(
                    attention_states, hr.get_variable(f"AttnW_{n}", [1, 1, depth, depth])[0, 0]
                ),
                hr.get_variable(f"AttnV_{n}", [depth]),
            )
            for n in range(num_heads)
        ]

        def read(state: Any) -> list[Any]:
            found = []
            for number, (keys, v) in enumerate(heads):
                with hr.variable_scope(
                    f"Attention_{number}",
                    reuse=hr.AUTO_REUSE if initial_state_attention and not inside.reuse else None,
                ):
                    query = linear(nest.flatten(state), depth, True)
                weights = hr.nn.softmax(hr.reduce_sum(v * hr.tanh(keys + query[:, None]), 2))
                found.append(hr.reduce_sum(weights[:, :, None] * attention_states, 1))
            return found

        def step(x: Any, carried: Any) -> Any:
            y, state = cell(linear([x, *carried[1]], x.shape[1], True), carried[0])
            reads = read(state)
            with hr.variable_scope("AttnOutputProjection"):
                return linear([y, *reads], output_size or cell.output_size, True), (state, reads)

        zeros = hr.zeros([hr.shape(decoder_inputs[0])[0], depth], inside.dtype)
        reads = read(initial_state) if initial_state_attention else [zeros] * num_heads
        outputs, (state, _) = _unrolled(decoder_inputs, (initial_state, reads), step, loop_function)
        return outputs, state


def embedding_attention_decoder(
    decoder_inputs: Steps,
    initial_state: Any,
    attention_states: Any,
    cell: Any,
    num_symbols: int,
    embedding_size: int,
    num_heads: int = 1,
    output_size: int | None = None,
    output_projection: Any = None,
    feed_previous: bool = False,
    update_embedding_for_previous: bool = True,
    dtype: Any = None,
    scope: Any = None,
    initial_state_attention: bool = False,
) -> Decoded:
    with hr.variable_scope(scope or "embedding_attention_decoder", dtype=dtype):
        table = hr.get_variable("embedding", [num_symbols, embedding_size])
        loop = _feedback(table, feed_previous, output_projection, update_embedding_for_previous)
        return attention_decoder(
            _embedded(table, decoder_inputs),
            initial_state,
            attention_states,
            cell,
            output_size,
            num_heads,
            loop,
            initial_state_attention=initial_state_attention,
        )


def embedding_attention_seq2seq(
    encoder_inputs: Steps,
    decoder_inputs: Steps,
    cell: Any,
    num_encoder_symbols: int,
    num_decoder_symbols: int,
    embedding_size: int,
    num_heads: int = 1,
    output_projection: Any = None,
    feed_previous: Any = False,
    dtype: Any = None,
    scope: Any = None,
    initial_state_attention: bool = False,
) -> Decoded:
    with hr.variable_scope(scope or "embedding_attention_seq2seq", dtype=dtype) as inside:
        encoder = EmbeddingWrapper(_twin(cell), num_encoder_symbols, embedding_size)
        outputs, state = hr.nn.static_rnn(encoder, encoder_inputs, dtype=inside.dtype)
        memory = hr.stack(outputs, 1)
        cell = (
            OutputProjectionWrapper(cell, num_decoder_symbols)
            if output_projection is None
            else cell
        )
        return _either_way(
            lambda feeds_back: embedding_attention_decoder(
                decoder_inputs,
                state,
                memory,
                cell,
                num_decoder_symbols,
                embedding_size,
                num_heads,
                None,
                output_projection,
                feeds_back,
                isinstance(feed_previous, bool),
                initial_state_attention=initial_state_attention,
            ),
            feed_previous,
        )


def model_with_buckets(
    encoder_inputs: Steps,
    decoder_inputs: Steps,
    targets: Steps,
    weights: Steps,
    buckets: Sequence[tuple[int, int]],
    seq2seq: Any,
    softmax_loss_function: Any = None,
    per_example_loss: bool = False,
    name: str | None = None,
) -> tuple[list[Any], list[Any]]:
    """The outputs and the loss of one model for each pair of lengths. The models share their variables."""
    if len(encoder_inputs) < buckets[-1][0] or min(len(targets), len(weights)) < buckets[-1][1]:
        raise ValueError(
            f"the inputs, targets and weights must be as long as the last bucket, {buckets[-1]}"
        )
    loss = sequence_loss_by_example if per_example_loss else sequence_loss
    outputs, losses = [], []
    with hr.name_scope(name, "model_with_buckets"):
        for number, (read, written) in enumerate(buckets):
            with hr.variable_scope(hr.get_variable_scope(), reuse=True if number else None):
                outputs.append(seq2seq(encoder_inputs[:read], decoder_inputs[:written])[0])
                losses.append(
                    loss(
                        outputs[-1],
                        targets[:written],
                        weights[:written],
                        softmax_loss_function=softmax_loss_function,
                    )
                )
    return outputs, losses


def one2many_rnn_seq2seq(
    encoder_inputs: Steps,
    decoder_inputs_dict: Mapping[Any, Steps],
    enc_cell: Any,
    dec_cells_dict: Mapping[Any, Any],
    num_encoder_symbols: int,
    num_decoder_symbols_dict: Mapping[Any, int],
    embedding_size: int,
    feed_previous: Any = False,
    dtype: Any = None,
    scope: Any = None,
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """One encoder and several named decoders. Returns their outputs and their states, by name."""
    outputs, states = {}, {}
    with hr.variable_scope(scope or "one2many_rnn_seq2seq", dtype=dtype) as inside:
        encoder = EmbeddingWrapper(enc_cell, num_encoder_symbols, embedding_size)
        _, state = hr.nn.static_rnn(encoder, encoder_inputs, dtype=inside.dtype)
        for name, inputs in decoder_inputs_dict.items():
            count = num_decoder_symbols_dict[name]
            cell = OutputProjectionWrapper(dec_cells_dict[name], count)
            decode = functools.partial(
                embedding_rnn_decoder,
                inputs,
                state,
                cell,
                count,
                embedding_size,
                None,
                update_embedding_for_previous=isinstance(feed_previous, bool),
            )
            with hr.variable_scope(f"one2many_decoder_{name}"):
                outputs[name], states[name] = _either_way(decode, feed_previous)
    return outputs, states
