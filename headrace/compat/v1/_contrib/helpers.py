"""How a decoder picks each step's sample and its next input."""

from __future__ import annotations

import functools
from typing import Any

import headrace as hr

from ...._src.graph import nest
from .._legacy import map_structure
from .wrappers import transpose_batch_time

__all__ = [
    "CustomHelper",
    "GreedyEmbeddingHelper",
    "Helper",
    "InferenceHelper",
    "SampleEmbeddingHelper",
    "ScheduledEmbeddingTrainingHelper",
    "ScheduledOutputTrainingHelper",
    "TrainingHelper",
]


def embedder(embedding: Any) -> Any:
    return (
        embedding if callable(embedding) else functools.partial(hr.nn.embedding_lookup, embedding)
    )


def _drawn(logits: Any, seed: int | None) -> hr.Tensor:
    return hr.multinomial(logits, 1, seed, output_dtype=hr.int32)[:, 0]


class Helper:
    """`initialize` gives (finished, inputs), and `next_inputs` gives (finished, inputs, state)."""

    _batch_size: Any = None
    _sample_ids_shape: Any = hr.TensorShape([])
    _sample_ids_dtype: Any = hr.int32

    @property
    def batch_size(self) -> Any:
        return self._batch_size

    @property
    def sample_ids_shape(self) -> Any:
        return self._sample_ids_shape

    @property
    def sample_ids_dtype(self) -> Any:
        return self._sample_ids_dtype

    def initialize(self, name: str | None = None) -> Any:
        raise NotImplementedError

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        return hr.argmax(outputs, -1, output_type=hr.int32)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None
    ) -> Any:
        raise NotImplementedError


class CustomHelper(Helper):
    def __init__(
        self,
        initialize_fn: Any,
        sample_fn: Any,
        next_inputs_fn: Any,
        sample_ids_shape: Any = None,
        sample_ids_dtype: Any = None,
    ) -> None:
        self._initialize_fn, self._sample_fn, self._next_inputs_fn = (
            initialize_fn,
            sample_fn,
            next_inputs_fn,
        )
        self._sample_ids_shape, self._sample_ids_dtype = (
            hr.TensorShape(sample_ids_shape or []),
            sample_ids_dtype or hr.int32,
        )

    def initialize(self, name: str | None = None) -> Any:
        finished, inputs = self._initialize_fn()
        self._batch_size = hr.size(finished)
        return finished, inputs

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        return self._sample_fn(time=time, outputs=outputs, state=state)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None
    ) -> Any:
        return self._next_inputs_fn(time=time, outputs=outputs, state=state, sample_ids=sample_ids)


def _steps(inputs: Any, time_major: bool) -> Any:
    """A `TensorArray` of each input's steps and then zeros, which the last step reads and nothing uses."""

    def unstacked(x: Any) -> hr.TensorArray:
        x = hr.convert_to_tensor(x) if time_major else transpose_batch_time(x)
        x = hr.concat([x, hr.zeros(hr.concat([[1], hr.shape(x)[1:]], 0), x.dtype)], 0)
        return hr.TensorArray(x.dtype, hr.shape(x)[0], element_shape=x.shape[1:]).unstack(x)

    return nest.map_leaves(unstacked, inputs)


class TrainingHelper(Helper):
    """Reads the true inputs."""

    def __init__(
        self, inputs: Any, sequence_length: Any, time_major: bool = False, name: str | None = None
    ) -> None:
        self._inputs, self._input_tas = inputs, _steps(inputs, time_major)
        self._sequence_length = hr.ensure_shape(hr.cast(sequence_length, hr.int32), [None])
        self._batch_size = hr.size(self._sequence_length)

    @property
    def inputs(self) -> Any:
        return self._inputs

    @property
    def sequence_length(self) -> Any:
        return self._sequence_length

    def _at(self, time: Any) -> Any:
        return time >= self._sequence_length, nest.map_leaves(
            lambda x: x.read(time), self._input_tas
        )

    def initialize(self, name: str | None = None) -> Any:
        return self._at(0)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any = None, name: str | None = None
    ) -> Any:
        return *self._at(time + 1), state


class ScheduledEmbeddingTrainingHelper(TrainingHelper):
    """Feeds back a drawn token with some probability. The sample is -1 where it read the truth."""

    def __init__(
        self,
        inputs: Any,
        sequence_length: Any,
        embedding: Any,
        sampling_probability: Any,
        time_major: bool = False,
        seed: int | None = None,
        scheduling_seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(inputs, sequence_length, time_major)
        self._embedding_fn, self._probability = embedder(embedding), sampling_probability
        self._seed, self._scheduling_seed = seed, scheduling_seed

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        is_drawn = (
            hr.random_uniform([self.batch_size], seed=self._scheduling_seed) < self._probability
        )
        return hr.where_v2(is_drawn, _drawn(outputs, self._seed), -1)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any = None, name: str | None = None
    ) -> Any:
        finished, truth = self._at(time + 1)
        return (
            finished,
            hr.where(sample_ids >= 0, self._embedding_fn(hr.maximum(sample_ids, 0)), truth),
            state,
        )


class ScheduledOutputTrainingHelper(TrainingHelper):
    """Feeds back the output with some probability. The sample says where."""

    def __init__(
        self,
        inputs: Any,
        sequence_length: Any,
        sampling_probability: Any,
        time_major: bool = False,
        seed: int | None = None,
        next_inputs_fn: Any = None,
        auxiliary_inputs: Any = None,
        name: str | None = None,
    ) -> None:
        self._auxiliary = None
        if auxiliary_inputs is not None:
            inputs = map_structure(lambda *pair: hr.concat(pair, -1), inputs, auxiliary_inputs)
            self._auxiliary = _steps(auxiliary_inputs, time_major)
        super().__init__(inputs, sequence_length, time_major)
        self._probability, self._seed, self._next_inputs_fn = (
            sampling_probability,
            seed,
            next_inputs_fn,
        )

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        return hr.cast(
            hr.random_uniform([self.batch_size], seed=self._seed) < self._probability, hr.int32
        )

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any = None, name: str | None = None
    ) -> Any:
        finished, truth = self._at(time + 1)
        own = self._next_inputs_fn(outputs) if self._next_inputs_fn else outputs
        if self._auxiliary is not None:
            own = map_structure(
                lambda x, more: hr.concat([x, more.read(time + 1)], -1), own, self._auxiliary
            )
        return finished, hr.where(sample_ids > 0, own, truth), state


class GreedyEmbeddingHelper(Helper):
    """Feeds back the likeliest token."""

    def __init__(self, embedding: Any, start_tokens: Any, end_token: Any) -> None:
        self._embedding_fn = embedder(embedding)
        self._start_tokens = hr.ensure_shape(hr.convert_to_tensor(start_tokens, hr.int32), [None])
        self._end_token = hr.ensure_shape(hr.convert_to_tensor(end_token, hr.int32), [])
        self._batch_size, self._start_inputs = (
            hr.size(self._start_tokens),
            self._embedding_fn(self._start_tokens),
        )

    def initialize(self, name: str | None = None) -> Any:
        return hr.zeros([self.batch_size], hr.bool), self._start_inputs

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None
    ) -> Any:
        finished = hr.equal(sample_ids, self._end_token)
        # The end token need have no embedding if all sequences end together.
        ids = hr.where_v2(hr.reduce_all(finished), self._start_tokens, sample_ids)
        return finished, self._embedding_fn(ids), state


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Feeds back a drawn token."""

    def __init__(
        self,
        embedding: Any,
        start_tokens: Any,
        end_token: Any,
        softmax_temperature: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding, start_tokens, end_token)
        self._temperature, self._seed = softmax_temperature, seed

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        return _drawn(
            outputs if self._temperature is None else outputs / self._temperature, self._seed
        )


class InferenceHelper(Helper):
    def __init__(
        self,
        sample_fn: Any,
        sample_shape: Any,
        sample_dtype: Any,
        start_inputs: Any,
        end_fn: Any,
        next_inputs_fn: Any = None,
    ) -> None:
        self._sample_fn, self._end_fn, self._next_inputs_fn = sample_fn, end_fn, next_inputs_fn
        self._sample_ids_shape, self._sample_ids_dtype = hr.TensorShape(sample_shape), sample_dtype
        self._start_inputs = hr.convert_to_tensor(start_inputs)
        self._batch_size = hr.shape(self._start_inputs)[0]

    def initialize(self, name: str | None = None) -> Any:
        return hr.zeros([self.batch_size], hr.bool), self._start_inputs

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        return self._sample_fn(outputs)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None
    ) -> Any:
        return (
            self._end_fn(sample_ids),
            self._next_inputs_fn(sample_ids) if self._next_inputs_fn else sample_ids,
            state,
        )
