"""The training that both sides do, and the check of headrace's against PyTorch's."""

import json
import math
from pathlib import Path

import numpy as np

STORED = Path(__file__).parent / "stored"
# Some gradients, such as that of a key's bias, are all rounding error. Adam would blow that up to whole
# steps with the usual epsilon. A large one also shows where it is added.
STEPS, RATE, EPSILON, DECAY = 5, 1e-3, 1e-3, 0.5


def objective(vectors, maths):
    """The module's own loss, or else a sum in which elements have different gradients."""
    if len(vectors) == 1 and vectors[0].shape[0] == 1:
        return vectors[0][0]
    total = getattr(maths, "reduce_sum", None) or maths.sum
    return sum(total(maths.sin(maths.tanh(y) + 1)) for y in vectors) / 10


def unpack(path):
    with np.load(path) as file:
        layout, data = json.loads(file["layout"].item()), file["data"].tobytes()
    arrays, offset = {}, 0
    for name, (dtype, shape) in layout.items():
        arrays[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
        offset += arrays[name].nbytes
    return arrays


def group(arrays, kind):
    return {name.partition("/")[2]: x for name, x in arrays.items() if name.startswith(f"{kind}/")}


def assert_agree(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert (found[name].dtype, found[name].shape) == (value.dtype, value.shape), name
        if value.dtype.kind == "f":
            scale = max(np.abs(value[np.isfinite(value)]).max(initial=0), 0.1)
            np.testing.assert_allclose(
                found[name], value, 1e-4, 2e-5 * min(scale, 100), err_msg=name
            )
        else:
            np.testing.assert_array_equal(found[name], value, name)


def check(path, only_losses=False, dtype="float32", losses=STEPS, **options):
    """Outputs, gradients, five losses, and then every parameter and buffer."""
    import headrace as hr  # which the peers' environment lacks

    answers = unpack(path.with_suffix(".npz"))
    with hr.Graph().as_default():
        model = hr.torch.load(path, trainable=True)
        outputs = dict(zip(group(answers, "output"), model.outputs.values(), strict=True))
        loss = objective(
            [hr.reshape(y, [-1]) for y in outputs.values() if y.dtype.name == dtype], hr
        )
        optimizer = hr.train.TorchAdamWOptimizer(RATE, epsilon=EPSILON, weight_decay=DECAY)
        pairs = optimizer.compute_gradients(loss)
        train = optimizer.apply_gradients(pairs)
        by_variable = {x: hr.convert_to_tensor(slope) for slope, x in pairs if slope is not None}
        slopes = {
            name: by_variable[model.named_variables[name]] for name in group(answers, "gradient")
        }
        feeds = dict(zip(model.inputs.values(), group(answers, "input").values(), strict=True))
        with hr.Session(**options) as session:
            session.run(hr.global_variables_initializer())
            fetches = [loss, train] if only_losses else [loss, train, outputs, slopes]
            steps = [session.run(fetches, feeds) for _ in range(STEPS)]
            state = model.state_arrays(session)
    if not only_losses:
        assert_agree(steps[0][2], group(answers, "output"))
        assert_agree(steps[0][3], group(answers, "gradient"))
        assert_agree(state, group(answers, "state"))
    np.testing.assert_allclose(
        [step[0] for step in steps][:losses], answers["losses"][:losses], 1e-4
    )
