"""`python -m tests.bench.peers PEER CASE...` prints a peer's first ten losses on tiny models, on the CPU.

It runs in the peers' environment, which has no headrace.
"""

import functools
import json
import sys

from bench import frameworks, models
from bench.shared import pytorch
from bench.shared.worker import begin

TINY = {
    "mlp": functools.partial(models.mlp, 6, 5, 8, 4),
    "cnn": functools.partial(models.cnn, 3, 8, 1, 4, 6),
    "transformer": functools.partial(models.transformer, 2, 6, 8, 1, 2, 11),
    "lstm": functools.partial(models.lstm, 5, 2, 4, 3),
    "pinn": functools.partial(models.pinn, 12, 6, 2),
    "gpt2": functools.partial(models.gpt2, 2, 8, 16, 1, 2, 32),
    "resnet18": functools.partial(models.resnet18, 16, 64, 4, 10),
}
# Inductor is slow, and what it generates for a CPU is not what a GPU runs. The rest are only traced.
GENERATED = ("mlp", "gpt2")
events = []


def capture(torch, work, stream):
    """As a CUDA graph does, this runs nothing until it is replayed, and allows no compiling."""
    events.append("capture")

    def replay():
        events.append("replay")
        with torch._dynamo.config.patch(error_on_recompile=True):
            work()

    return replay


def run(peer, case):
    events.clear()
    build, model = frameworks.ALL[peer]("cpu"), TINY[case]()
    if not peer.startswith("torch.compile"):
        return {"losses": begin(build, model, False)[1]["losses"], "events": list(events)}
    import torch

    graphs = []

    def backend(graph, inputs):
        """A NumPy array among the inputs would be copied from the host, which no capture allows."""
        sources = [x.meta["grapharg"].source.name for x in graph.graph.find_nodes(op="placeholder")]
        graphs.append({"from_host": [x for x in map(str, sources) if "numpy" in x]})
        name = "inductor" if case in GENERATED else "aot_eager"
        return torch._dynamo.lookup_backend(name)(graph, inputs)

    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=backend):
        losses = begin(build, model, False)[1]["losses"]
    return {"losses": losses, "events": list(events), "graphs": graphs}


if __name__ == "__main__":
    pytorch.capture = capture
    print(json.dumps({case: run(sys.argv[1], case) for case in sys.argv[2:]}))
