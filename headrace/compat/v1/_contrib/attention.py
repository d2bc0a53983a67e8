"""Attention over a [batch, time, depth] memory, and the cell that uses it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

import headrace as hr

from ...._src.graph import nest

__all__ = [
    "AttentionMechanism",
    "AttentionWrapper",
    "AttentionWrapperState",
    "BahdanauAttention",
    "BahdanauMonotonicAttention",
    "LuongAttention",
    "LuongMonotonicAttention",
    "hardmax",
    "monotonic_attention",
    "safe_cumprod",
]


def hardmax(logits: Any, name: str | None = None) -> hr.Tensor:
    x = hr.convert_to_tensor(logits)
    return hr.one_hot(hr.argmax(x, -1), hr.shape(x)[-1], dtype=x.dtype, name=name)


def safe_cumprod(x: Any, *args: Any, **kwargs: Any) -> hr.Tensor:
    """The running product of probabilities, through logarithms."""
    x = hr.convert_to_tensor(x)
    return hr.exp(
        hr.cumsum(
            hr.log(hr.clip_by_value(x, np.finfo(x.dtype.as_numpy_dtype).tiny, 1)), *args, **kwargs
        )
    )


def monotonic_attention(p_choose_i: Any, previous_attention: Any, mode: str) -> Any:
    """Where attention stops, if it moves on and stops at each place with some probability."""
    p, before = hr.convert_to_tensor(p_choose_i), hr.convert_to_tensor(previous_attention)
    if mode == "parallel":
        passed = safe_cumprod(1 - p, axis=1, exclusive=True)
        return p * passed * hr.cumsum(before / hr.clip_by_value(passed, 1e-10, 1.0), 1)
    if mode == "recursive":
        passing = hr.concat([hr.ones_like(p[:, :1]), 1 - p[:, :-1]], 1)
        reached = hr.scan(
            lambda q, step: step[0] * q + step[1],
            [hr.transpose(passing), hr.transpose(before)],
            hr.zeros_like(p[:, 0]),
        )
        return p * hr.transpose(reached)
    if mode == "hard":
        p *= hr.cumsum(before, 1)
        return p * hr.cumprod(1 - p, 1, exclusive=True)
    raise ValueError(f"mode is 'parallel', 'recursive' or 'hard', not {mode!r}")


class AttentionMechanism:
    """Called on a query and its state, it gives the alignments and its next state."""


class _BaseAttentionMechanism(AttentionMechanism):
    def __init__(
        self,
        query_layer: Any,
        memory: Any,
        probability_fn: Any,
        memory_sequence_length: Any = None,
        memory_layer: Any = None,
        check_inner_dims_defined: bool = True,
        score_mask_value: Any = None,
        custom_key_value_fn: Any = None,
        name: str | None = None,
    ) -> None:
        values, mask = hr.convert_to_tensor(memory), None
        if memory_sequence_length is not None:
            mask = hr.sequence_mask(memory_sequence_length, hr.shape(values)[1])
            values *= hr.cast(mask, values.dtype)[:, :, None]
        keys = memory_layer(values) if memory_layer else values
        self._keys: Any
        self._values: Any
        self._keys, self._values = (
            custom_key_value_fn(keys, values) if custom_key_value_fn else (keys, values)
        )
        self._query_layer, self._memory_layer, self.dtype = query_layer, memory_layer, values.dtype
        self._batch_size, self._alignments_size = (
            self._keys.shape.as_list()[axis] or hr.shape(self._keys)[axis] for axis in (0, 1)
        )
        hidden = -math.inf if score_mask_value is None else score_mask_value
        self._probability_fn: Callable[[Any, Any], Any] = lambda score, state: probability_fn(
            score if mask is None else hr.where_v2(mask, score, hidden), state
        )

    # Scripts' subclasses read and replace the private names.
    keys = property(lambda self: self._keys)
    values = property(lambda self: self._values)
    query_layer = property(lambda self: self._query_layer)
    memory_layer = property(lambda self: self._memory_layer)
    batch_size = property(lambda self: self._batch_size)
    alignments_size = state_size = property(lambda self: self._alignments_size)

    def initial_alignments(self, batch_size: Any, dtype: Any) -> hr.Tensor:
        return hr.zeros([batch_size, self._alignments_size], dtype)

    def initial_state(self, batch_size: Any, dtype: Any) -> hr.Tensor:
        return self.initial_alignments(batch_size, dtype)


def _dense(units: int, name: str) -> Any:
    return hr.layers.Dense(units, use_bias=False, name=name)


def _stateless(probability_fn: Any) -> Any:
    return lambda score, state: (probability_fn or hr.nn.softmax)(score)


def _luong_score(query: Any, keys: Any, scale: bool) -> Any:
    score = hr.matmul(query[:, None], keys, transpose_b=True)[:, 0]
    return (
        score * hr.get_variable("attention_g", [], query.dtype, hr.ones_initializer)
        if scale
        else score
    )


def _bahdanau_score(query: Any, keys: Any, normalize: bool) -> Any:
    units, mixed = int(keys.shape[2]), keys + query[:, None]
    v: Any = hr.get_variable("attention_v", [units], query.dtype)
    if normalize:
        gain = hr.get_variable("attention_g", [], query.dtype, hr.constant_initializer(units**-0.5))
        mixed += hr.get_variable("attention_b", [units], query.dtype, hr.zeros_initializer)
        v = gain * v * hr.rsqrt(hr.reduce_sum(hr.square(v)))
    return hr.reduce_sum(v * hr.tanh(mixed), 2)


class LuongAttention(_BaseAttentionMechanism):
    """Multiplicative attention (Luong et al., 2015)."""

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        scale: bool = False,
        probability_fn: Any = None,
        score_mask_value: Any = None,
        dtype: Any = None,
        custom_key_value_fn: Any = None,
        name: str = "LuongAttention",
    ) -> None:
        super().__init__(
            None,
            memory,
            _stateless(probability_fn),
            memory_sequence_length,
            _dense(num_units, "memory_layer"),
            score_mask_value=score_mask_value,
            custom_key_value_fn=custom_key_value_fn,
        )
        self._num_units, self._scale, self._name = num_units, scale, name

    def __call__(self, query: Any, state: Any) -> Any:
        with hr.variable_scope(None, "luong_attention", [query]):
            score = _luong_score(query, self._keys, self._scale)
        return (self._probability_fn(score, state),) * 2


class BahdanauAttention(_BaseAttentionMechanism):
    """Additive attention (Bahdanau et al., 2015)."""

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        normalize: bool = False,
        probability_fn: Any = None,
        score_mask_value: Any = None,
        dtype: Any = None,
        custom_key_value_fn: Any = None,
        name: str = "BahdanauAttention",
    ) -> None:
        super().__init__(
            _dense(num_units, "query_layer"),
            memory,
            _stateless(probability_fn),
            memory_sequence_length,
            _dense(num_units, "memory_layer"),
            score_mask_value=score_mask_value,
            custom_key_value_fn=custom_key_value_fn,
        )
        self._num_units, self._normalize, self._name = num_units, normalize, name

    def __call__(self, query: Any, state: Any) -> Any:
        with hr.variable_scope(None, "bahdanau_attention", [query]):
            score = _bahdanau_score(self.query_layer(query), self._keys, self._normalize)
        return (self._probability_fn(score, state),) * 2


class _Monotonic(_BaseAttentionMechanism):
    """Attention that only moves forward (Raffel et al., 2017)."""

    def __init__(
        self,
        query_layer: Any,
        num_units: int,
        memory: Any,
        lengths: Any,
        hidden: Any,
        noise: float,
        seed: int | None,
        bias: float,
        mode: str,
    ) -> None:
        def probabilities(score: Any, state: Any) -> Any:
            if noise > 0:
                score += noise * hr.random_normal(hr.shape(score), dtype=score.dtype, seed=seed)
            return monotonic_attention(
                hr.cast(score > 0, score.dtype) if mode == "hard" else hr.sigmoid(score),
                state,
                mode,
            )

        super().__init__(
            query_layer,
            memory,
            probabilities,
            lengths,
            _dense(num_units, "memory_layer"),
            score_mask_value=hidden,
        )
        self._bias_start = hr.constant_initializer(bias)

    def initial_alignments(self, batch_size: Any, dtype: Any) -> hr.Tensor:
        return hr.one_hot(hr.zeros([batch_size], hr.int32), self._alignments_size, dtype=dtype)

    def _aligned(self, score: Any, state: Any) -> Any:
        return (
            self._probability_fn(
                score + hr.get_variable("attention_score_bias", [], score.dtype, self._bias_start),
                state,
            ),
        ) * 2


class BahdanauMonotonicAttention(_Monotonic):
    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        normalize: bool = False,
        score_mask_value: Any = None,
        sigmoid_noise: float = 0.0,
        sigmoid_noise_seed: int | None = None,
        score_bias_init: float = 0.0,
        mode: str = "parallel",
        dtype: Any = None,
        name: str = "BahdanauMonotonicAttention",
    ) -> None:
        super().__init__(
            _dense(num_units, "query_layer"),
            num_units,
            memory,
            memory_sequence_length,
            score_mask_value,
            sigmoid_noise,
            sigmoid_noise_seed,
            score_bias_init,
            mode,
        )
        self._normalize = normalize

    def __call__(self, query: Any, state: Any) -> Any:
        with hr.variable_scope(None, "bahdanau_monotonic_attention", [query]):
            return self._aligned(
                _bahdanau_score(self.query_layer(query), self._keys, self._normalize), state
            )


class LuongMonotonicAttention(_Monotonic):
    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        scale: bool = False,
        score_mask_value: Any = None,
        sigmoid_noise: float = 0.0,
        sigmoid_noise_seed: int | None = None,
        score_bias_init: float = 0.0,
        mode: str = "parallel",
        dtype: Any = None,
        name: str = "LuongMonotonicAttention",
    ) -> None:
        super().__init__(
            None,
            num_units,
            memory,
            memory_sequence_length,
            score_mask_value,
            sigmoid_noise,
            sigmoid_noise_seed,
            score_bias_init,
            mode,
        )
        self._scale = scale

    def __call__(self, query: Any, state: Any) -> Any:
        with hr.variable_scope(None, "luong_monotonic_attention", [query]):
            return self._aligned(_luong_score(query, self._keys, self._scale), state)


class AttentionWrapperState(NamedTuple):
    cell_state: Any
    attention: Any
    time: Any
    alignments: Any
    alignment_history: Any
    attention_state: Any

    def clone(self, **kwargs: Any) -> Self:
        return self._replace(**kwargs)


def _compute_attention(
    attention_mechanism: Any, cell_output: Any, attention_state: Any, attention_layer: Any
) -> Any:
    alignments, state = attention_mechanism(cell_output, state=attention_state)
    context = hr.matmul(alignments[:, None], attention_mechanism.values)[:, 0]
    return (
        attention_layer(hr.concat([cell_output, context], 1)) if attention_layer else context,
        alignments,
        state,
    )


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


class AttentionWrapper(hr.nn.rnn_cell.RNNCell):
    """A cell whose output queries one or more memories, and whose next input includes what it read."""

    def __init__(
        self,
        cell: Any,
        attention_mechanism: Any,
        attention_layer_size: Any = None,
        alignment_history: bool = False,
        cell_input_fn: Any = None,
        output_attention: bool = True,
        initial_cell_state: Any = None,
        name: str | None = None,
        attention_layer: Any = None,
        attention_fn: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        if attention_layer_size is not None and attention_layer is not None:
            raise ValueError("give attention_layer_size or attention_layer, but not both")
        self._is_multi = isinstance(attention_mechanism, list | tuple)
        self._attention_mechanisms = mechanisms = _listed(attention_mechanism)
        if attention_layer_size is not None:
            attention_layer = [
                _dense(size, "attention_layer") for size in _listed(attention_layer_size)
            ]
        self._attention_layers = (
            [None] * len(mechanisms) if attention_layer is None else _listed(attention_layer)
        )
        if len(self._attention_layers) != len(mechanisms):
            raise ValueError(
                f"{len(mechanisms)} mechanisms need as many layers, not {len(self._attention_layers)}"
            )
        pairs = zip(self._attention_layers, mechanisms, strict=True)
        self._attention_layer_size = sum(
            int(layer.units if layer else x.values.shape[-1]) for layer, x in pairs
        )
        self._cell, self._initial_cell_state = cell, initial_cell_state
        self._cell_input_fn = cell_input_fn or (
            lambda inputs, attention: hr.concat([inputs, attention], -1)
        )
        self._attention_fn = attention_fn or _compute_attention
        self._alignment_history, self._output_attention = alignment_history, output_attention

    def _item_or_tuple(self, items: Iterable[Any]) -> Any:
        return tuple(items) if self._is_multi else next(iter(items))

    @property
    def output_size(self) -> Any:
        return self._attention_layer_size if self._output_attention else self._cell.output_size

    @property
    def state_size(self) -> Any:
        mechanisms, pack = self._attention_mechanisms, self._item_or_tuple
        return AttentionWrapperState(
            self._cell.state_size,
            self._attention_layer_size,
            hr.TensorShape([]),
            pack(x.alignments_size for x in mechanisms),
            pack(x.alignments_size if self._alignment_history else () for x in mechanisms),
            pack(x.state_size for x in mechanisms),
        )

    def zero_state(self, batch_size: Any, dtype: Any) -> AttentionWrapperState:
        mechanisms, pack, start = (
            self._attention_mechanisms,
            self._item_or_tuple,
            self._initial_cell_state,
        )
        start = self._cell.zero_state(batch_size, dtype) if start is None else start
        # Products would broadcast a memory of one row over the batch.
        message = "the memory's batch size is not the decoder's; beam search needs tile_batch"
        with hr.control_dependencies(
            [
                hr.debugging.assert_equal(batch_size, x.batch_size, message=message)
                for x in mechanisms
            ]
        ):
            start = nest.map_leaves(hr.identity, start)
        alignments = [x.initial_alignments(batch_size, dtype) for x in mechanisms]
        histories = (
            hr.TensorArray(dtype, 0, dynamic_size=True, element_shape=x.shape)
            if self._alignment_history
            else ()
            for x in alignments
        )
        return AttentionWrapperState(
            start,
            hr.zeros([batch_size, self._attention_layer_size], dtype),
            hr.constant(0),
            pack(alignments),
            pack(histories),
            pack(x.initial_state(batch_size, dtype) for x in mechanisms),
        )

    def call(self, inputs: Any, state: Any) -> Any:
        if not isinstance(state, AttentionWrapperState):
            raise TypeError(
                f"expected an AttentionWrapperState, as zero_state gives, but got {type(state).__name__}"
            )
        output, cell_state = self._cell(
            self._cell_input_fn(inputs, state.attention), state.cell_state
        )
        befores, histories = (
            x if self._is_multi else [x] for x in (state.attention_state, state.alignment_history)
        )
        parts = zip(self._attention_mechanisms, befores, self._attention_layers, strict=True)
        reads, alignments, afters = zip(
            *[self._attention_fn(x, output, before, layer) for x, before, layer in parts],
            strict=True,
        )
        if self._alignment_history:
            histories = [
                history.write(state.time, x)
                for history, x in zip(histories, alignments, strict=True)
            ]
        attention, pack = hr.concat(reads, 1), self._item_or_tuple
        after = AttentionWrapperState(
            cell_state, attention, state.time + 1, pack(alignments), pack(histories), pack(afters)
        )
        return attention if self._output_attention else output, after
