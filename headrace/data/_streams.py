"""The transformations, as generators over Python streams.

A stream yields an element, which is a tuple, or an exception, and goes on after that. An `Opener`
starts one from the beginning.
"""

from __future__ import annotations

import itertools
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .._src.graph.primitive import CheckFailed
from .._src.shape.errors import CancelledError, OpError, OutOfRangeError
from ._structure import Element

Stream = Iterator[Any]
Opener = Callable[[], Stream]
Apply = Callable[[Element], Element]


def at_least(least: int, value: Any, what: str) -> int:
    if value < least:
        raise CheckFailed(f"{what} must be at least {least}, but is {value}")
    return int(value)


def attempt(function: Callable[..., Any], element: Any) -> Any:
    if type(element) is not tuple:
        return element
    try:
        return function(element)
    except (OpError, CheckFailed) as error:
        return error


def until_the_end(results: Iterable[Any]) -> Stream:
    """A function ends the data by raising `OutOfRangeError`."""
    return itertools.takewhile(lambda x: not isinstance(x, OutOfRangeError), results)


def mapped(source: Opener, apply: Apply) -> Stream:
    return until_the_end(attempt(apply, x) for x in source())


def _holds(result: Element) -> bool:
    if result[0].shape:
        raise CheckFailed(f"a predicate must give a scalar, but gave shape {list(result[0].shape)}")
    return bool(result[0])


def filtered(source: Opener, apply: Apply, stops: bool = False) -> Stream:
    for element in source():
        verdict = attempt(_holds, attempt(apply, element))
        if verdict is not False:
            yield element if verdict is True else verdict
        elif stops:
            return


def scanned(source: Opener, apply: Apply, state: Element) -> Stream:
    for element in source():
        result = attempt(lambda x: apply(state + x), element)  # noqa: B023
        if type(result) is tuple:
            state, result = result[: len(state)], result[len(state) :]
        yield result


def interleaved(openers: Stream, cycle: Any, block: Any) -> Stream:
    """A stream that ends gives up its turn, and the next takes its place in the cycle."""
    slots: list[Stream | None] = [None] * at_least(1, cycle, "cycle_length")
    block, has_more = at_least(1, block, "block_length"), True
    while has_more or any(slots):
        for place, stream in enumerate(slots):
            while not stream and has_more:
                opener = next(openers, None)
                has_more = opener is not None
                if type(opener) is tuple:
                    stream = slots[place] = opener[0]()
                elif has_more:
                    yield opener
            taken = 0
            for element in itertools.islice(stream or (), block):
                taken += 1
                yield element
            if taken < block:
                slots[place] = None


def repeated(source: Opener, count: Any) -> Stream:
    for _ in itertools.count() if count < 0 else range(count):
        is_empty = True
        for element in source():
            is_empty = False
            yield element
        if is_empty:
            return


def numbered(source: Opener, start: Any = 0) -> Stream:
    number = int(start)
    for element in source():
        is_element = type(element) is tuple
        yield (np.int64(number), *element) if is_element else element
        number += is_element


def taken(source: Opener, count: Any) -> Stream:
    for element in numbered(source, 1) if count else ():
        yield element[1:] if type(element) is tuple else element
        if type(element) is tuple and element[0] == count:
            return


def skipped(source: Opener, count: Any) -> Stream:
    for element in numbered(source) if count >= 0 else ():
        if type(element) is not tuple or element[0] >= count:
            yield element[1:] if type(element) is tuple else element


def sharded(source: Opener, count: Any, index: Any, is_even: bool) -> Stream:
    if not 0 <= index < count:
        raise CheckFailed(f"there is no shard {index} among {count}")
    for group in groups(source(), int(count), is_even):
        yield from group[index : index + 1] if type(group) is list else [group]


def shuffled(source: Opener, size: Any, random: np.random.Generator) -> Stream:
    size, pool = at_least(1, size, "buffer_size"), list[Element]()
    shares = itertools.chain.from_iterable(random.random(256).tolist() for _ in itertools.count())

    def drawn() -> Element:
        place = int(next(shares) * len(pool))
        pool[place], pool[-1] = pool[-1], pool[place]
        return pool.pop()

    for element in source():
        if type(element) is not tuple:
            yield element
            continue
        pool.append(element)
        if len(pool) == size:
            yield drawn()
    while pool:
        yield drawn()


def groups(stream: Stream, size: int, drops_remainder: Any) -> Stream:
    """Lists of `size` elements. An error comes out at once, and no element is lost with it."""
    group: list[Element] = []
    for element in stream:
        if type(element) is not tuple:
            yield element
            continue
        group.append(element)
        if len(group) == size:
            yield group
            group = []
    if group and not drops_remainder:
        yield group


def batched(source: Opener, size: Any, drops_remainder: Any, join: Apply) -> Stream:
    for group in groups(source(), at_least(1, size, "batch_size"), drops_remainder):
        yield attempt(join, tuple(group)) if type(group) is list else group


def flattened(source: Opener, split: Callable[[Element], Iterable[Element]]) -> Stream:
    for element in source():
        parts = attempt(split, element)
        yield from [parts] if isinstance(parts, Exception) else parts


def zipped(*sources: Opener) -> Stream:
    for parts in zip(*[source() for source in sources], strict=False):
        errors = [x for x in parts if type(x) is not tuple]
        yield errors[0] if errors else sum(parts, ())


def listed(elements: Iterable[Element]) -> Opener:
    return list(elements).__iter__


def windows(source: Opener, size: Any, shift: Any, stride: Any, drops_remainder: Any) -> Stream:
    shift, stride = at_least(1, shift, "shift"), at_least(1, stride, "stride")
    span, held, to_skip = (at_least(1, size, "size") - 1) * stride + 1, deque[Element](), 0

    def window() -> Element:
        leaves = zip(*itertools.islice(held, 0, None, stride), strict=True)
        result = tuple(listed(zip(values)) for values in leaves)
        for _ in range(min(shift, len(held))):
            held.popleft()
        return result

    for element in source():
        if type(element) is not tuple:
            yield element
        elif to_skip:
            to_skip -= 1
        else:
            held.append(element)
            if len(held) == span:
                to_skip = max(shift - span, 0)
                yield window()
    while held and not drops_remainder:
        yield window()


def keyed_windows(source: Opener, key_of: Apply, size_of: Apply) -> Stream:
    """Pairs of a key and a window. Those that are not full come last, by their keys."""
    waiting: dict[Any, list[Element]] = {}
    sizes: dict[Any, int] = {}
    for element in source():
        key = attempt(key_of, element)
        if type(key) is not tuple:
            yield key
            continue
        (number,) = key
        if number not in sizes:
            sizes[number] = at_least(1, size_of(key)[0], "window_size")
        waiting.setdefault(number, []).append(element)
        if len(waiting[number]) == sizes[number]:
            yield number, listed(waiting.pop(number))
    for number in sorted(waiting):
        yield number, listed(waiting[number])


def chosen(choices: Stream, sources: Iterable[Opener], stops: bool) -> Stream:
    streams: list[Stream | None] = [source() for source in sources]
    for choice in choices:
        if type(choice) is not tuple:
            yield choice
        elif not 0 <= choice[0] < len(streams):
            yield CheckFailed(f"there is no dataset {choice[0]} among {len(streams)}")
        elif (element := next(streams[choice[0]] or iter(()), None)) is not None:
            yield element
        else:
            streams[choice[0]] = None
            if stops or not any(streams):
                return


def sampled(
    sources: Iterable[Opener], weights: Any, stops: bool, random: np.random.Generator
) -> Stream:
    streams, shares = [source() for source in sources], np.array(weights, float)
    if shares.shape != (len(streams),) or not (shares >= 0).all():
        raise CheckFailed(f"needs a weight of 0 or more for each dataset, but got {weights}")
    while shares.any():
        choice = random.choice(len(streams), p=shares / shares.sum())
        if (element := next(streams[choice], None)) is not None:
            yield element
        elif stops:
            return
        else:
            shares[choice] = 0


def without_errors(source: Opener, warns: bool) -> Stream:
    for element in source():
        if type(element) is tuple or isinstance(element, CancelledError):
            yield element
        elif warns:
            warnings.warn(f"an element was skipped: {element}", RuntimeWarning, stacklevel=1)
