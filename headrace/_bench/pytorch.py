"""A model's step in PyTorch: eager or compiled, and launched op by op or replayed as a CUDA graph."""

import functools
import importlib
import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .models import LEARNING_RATE, Builder, Model, Step

_WARM_UP_STEPS = 3


def _ops(torch: Any, compiles: bool) -> SimpleNamespace:
    functional = torch.nn.functional

    def slope(function: Any, x: Any) -> Any:
        if compiles:  # torch.compile cannot differentiate a call of autograd.grad
            y, pull_back, extra = torch.func.vjp(function, x, has_aux=True)
            return pull_back(torch.ones_like(y))[0], extra
        y, extra = function(x.requires_grad_())
        return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0], extra

    def channels_first(function: Any) -> Any:
        """As a view, so the memory stays channels-last, which is fastest."""
        return lambda x, *rest: function(x.permute(0, 3, 1, 2), *rest).permute(0, 2, 3, 1)

    def attention(*parts: Any) -> Any:
        heads = [part.transpose(1, 2) for part in parts]
        return functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2)

    return SimpleNamespace(
        attention=attention,
        layer_norm=lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
        batch_norm=channels_first(
            lambda x, scale, shift: functional.batch_norm(x, None, None, scale, shift, True)
        ),
        gelu=functools.partial(functional.gelu, approximate="tanh"),
        unembed=functional.linear,
        strided_conv=channels_first(
            lambda x, w, stride, size: functional.conv2d(x, w, None, stride, size)
        ),
        overlapping_pool=channels_first(lambda x: functional.max_pool2d(x, 3, 2, 1)),
        mean_pixel=lambda x: x.mean((1, 2)),
        **{
            name: getattr(torch, name)
            for name in ("tanh", "sigmoid", "rsqrt", "reshape", "relu", "permute", "mean")
        },
        constant=lambda x: x,
        softmax=lambda x: x.softmax(-1),
        embed=lambda table, ids: functional.embedding(ids, table),
        mean_last=lambda x: x.mean(-1, keepdim=True),
        split=lambda x, count: x.chunk(count, -1),
        concat=lambda parts: torch.cat(parts, -1),
        conv=channels_first(lambda x, w, bias: functional.conv2d(x, w, bias, padding=1)),
        max_pool=channels_first(lambda x: functional.max_pool2d(x, 2)),
        slope=slope,
        linear=lambda x, weights, bias: functional.linear(x, weights.T, bias),
        cross_entropy=lambda logits, labels: functional.cross_entropy(logits, labels.long()),
    )


def pytorch(
    device: str, compiles: bool = False, captures: bool = False, is_distributed: bool = False
) -> Builder:
    """With both `compiles` and `captures`, the optimizer is compiled too."""
    torch: Any = importlib.import_module("torch")
    place = torch.device(device)
    if place.type == "cuda":
        if not torch.cuda.is_available():
            raise ImportError("this PyTorch sees no GPU")
        torch.cuda.set_device(place.index or 0)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    F = _ops(torch, compiles)
    # This mode makes CUDA graphs of its own, which cannot be replayed inside a capture.
    mode = "reduce-overhead" if place.type == "cuda" and not captures else None
    compiles_adam = compiles and captures

    def parameter(value: Any) -> Any:
        tensor = torch.tensor(value, device=place)
        if value.ndim == 4:
            tensor = tensor.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        return torch.nn.Parameter(tensor)

    def build(model: Model) -> Step:
        weights = {name: parameter(value) for name, value in model.weights.items()}
        # A CUDA graph allows no copy from the host.
        constants = {name: torch.tensor(x, device=place) for name, x in model.constants.items()}
        # Inductor generates kernels for the `foreach` form, and would only call the fused one.
        form = {"foreach": True} if compiles_adam else {"fused": True}
        optimizer = torch.optim.Adam(weights.values(), LEARNING_RATE, capturable=captures, **form)
        adam = torch.compile(optimizer.step) if compiles_adam else optimizer.step

        def loss_of(*batch: Any) -> Any:
            with torch.autocast(place.type, torch.bfloat16, model.is_mixed, not captures):
                return model.loss(F, weights, *batch, **constants)

        forward = loss_of
        if is_distributed:
            module = torch.nn.Module()
            module.weights, module.forward = torch.nn.ParameterList(weights.values()), forward
            forward = torch.nn.parallel.DistributedDataParallel(
                module, gradient_as_bucket_view=True
            )
        if compiles:
            forward = torch.compile(forward, mode=mode)

        def update(*batch: Any) -> Any:
            optimizer.zero_grad()
            loss = forward(*batch)
            loss.backward()
            adam()
            return loss.detach()

        if captures:
            return _replayed(
                torch, update, [torch.tensor(x, device=place) for x in model.batches[0]]
            )
        return lambda *batch: float(update(*[torch.from_numpy(x).to(place) for x in batch]))

    return build


def _replayed(torch: Any, update: Callable[..., Any], inputs: list[Any]) -> Step:
    """The first steps are the warm-up that a capture needs, and all later ones replay."""
    runtime = torch.get_device_module(inputs[0].device)
    side, numbers = runtime.Stream(), itertools.count()
    loss: Any = None
    replay: Any = None

    def work() -> None:
        nonlocal loss
        loss = update(*[x.detach() for x in inputs])

    def step(*batch: Any) -> float:
        nonlocal replay
        for held, x in zip(inputs, batch, strict=True):
            held.copy_(torch.from_numpy(x))
        if next(numbers) < _WARM_UP_STEPS:
            runtime.synchronize()
            with runtime.stream(side):
                work()
            runtime.synchronize()
        else:
            replay = replay or capture(torch, work, side)
            replay()
        return float(loss)

    return step


def capture(torch: Any, work: Callable[[], None], stream: Any) -> Any:
    """A function that does `work` as one CUDA graph. The rest of this file also runs on a CPU."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay
