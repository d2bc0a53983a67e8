"""What must hold of each IR. The tests check it after every pass of every step that they compile."""

import itertools

from headrace._src.engine.compiler.jobs import Buffer, Job
from headrace._src.engine.compiler.loop_ir import Assign, Local, Nest
from headrace._src.engine.compiler.passes.fuse import Group
from headrace._src.engine.compiler.pipeline import compile_region
from headrace._src.engine.compiler.region import Region
from headrace._src.engine.compiler.schedule import Launch, Schedule
from headrace._src.graph.ir.expr import loads
from headrace._src.graph.ir.index import Axis
from headrace._src.graph.ir.stage import ELEMENT, REDUCED
from headrace._src.graph.primitive import as_tuple

_MOST_COMPARED = 300  # arrays, since each is held against every other


def _region(region):
    defined = {x for x, spec in region.specs.items() if spec.constant is not None}
    defined.update(region.inputs)
    for primitive, inputs, outputs, op, _ in region.instructions:
        assert defined.issuperset(inputs), f"{op} reads a value that nothing has made"
        inferred = as_tuple(primitive.infer(*[region.specs[x] for x in inputs]))
        for y, spec in zip(outputs, inferred, strict=True):
            stated = region.specs[y]
            assert y not in defined or stated.constant is not None, f"{op} makes a value again"
            assert (stated.dtype, stated.shape) == (spec.dtype, spec.shape), (
                f"{op} has a stale spec"
            )
        defined.update(outputs)
    assert defined.issuperset(region.outputs), "nothing makes an output"


def _axes(index):
    terms = [*index.terms, *[pair for digit in index.digits() for pair in digit.base.terms]]
    return {term.name for term, _ in terms if isinstance(term, Axis)}


def _reads(values, made):
    for x in loads(*values):
        assert isinstance(x.source, Buffer) or x.source in made, (
            "an array is read before it is made"
        )


def _jobs(jobs, made):
    for job in jobs:
        _reads([job.body], made)
        for x in loads(job.body) if job.template.value != "call" else ():
            assert _axes(x.index) <= {ELEMENT, REDUCED}, "an index has a stray axis"
        made.add(job.target)


def _groups(groups):
    writers = {}
    for group in groups:
        for job in (*group.jobs, *group.partials):
            writers.setdefault(job.target, set()).add(group)
    for group in groups:
        assert set(group.after) <= set(groups), "a kernel waits for one that is gone"
        for x in loads(*[job.body for job in (*group.jobs, *group.partials)]):
            if not isinstance(x.source, Buffer):
                assert writers[x.source] <= {group, *group.after}, "a kernel misses a producer"


def _nests(nests, made):
    for nest in nests:
        for axes, statements in nest.loops if not nest.routine else ():
            bound = {axis.name for axis in (*nest.outer, *axes)}
            indices = [x.index for x in loads(*[statement.value for statement in statements])]
            indices += [statement.at for statement in statements if isinstance(statement, Assign)]
            assert all(_axes(index) <= bound for index in indices), "an index has an unbound axis"
        made.update(x for x in nest.locals if isinstance(x, Local))
        _reads([statement.value for statement in nest.statements], made)
        made.update(nest.written)


def _precedes(launches, earlier, later):
    return launches[later].clock[launches[earlier].stream] >= earlier


def _launches(launches):
    last_write = {}
    for number, launch in enumerate(launches):
        written = {x for nest in launch.nests for x in nest.written}
        for array in set(launch.arrays) - written:
            assert all(_precedes(launches, n, number) for n in last_write.get(array, ())), "a race"
        for array in written:
            last_write.setdefault(array, []).append(number)


def _arena(schedule):
    users = {}
    for number, launch in enumerate(schedule.launches):
        for array in launch.arrays:
            if not isinstance(array, Buffer):
                users.setdefault(array, []).append(number)
    spans = [
        (schedule.offsets[x], schedule.offsets[x] + schedule.nbytes(x), users[x]) for x in users
    ]
    assert all(end <= schedule.arena_bytes for _, end, _ in spans), "an array overhangs the arena"
    for a, b in itertools.combinations(spans[:_MOST_COMPARED], 2):
        if a[0] < b[1] and b[0] < a[1]:
            pairs = itertools.product(a[2], b[2])
            assert all(_precedes(schedule.launches, *pair) for pair in pairs), "live arrays overlap"


def validate(ir):
    if isinstance(ir, Region):
        _region(ir)
    elif isinstance(ir, Schedule):
        _arena(ir)
    elif not ir or isinstance(ir[0], Job):
        _jobs(ir, set())
    elif isinstance(ir[0], Group):
        _groups(ir)
    elif isinstance(ir[0], Launch):
        _launches(ir)
    else:
        _nests(ir if isinstance(ir[0], Nest) else [nest for pack in ir for nest in pack], set())


def compile_and_validate(region, target, observe=lambda name, ir: None):
    def check(name, ir):
        observe(name, ir)
        try:
            validate(ir)
        except AssertionError as error:
            raise AssertionError(f"after {name}: {error}") from error

    return compile_region(region, target, check)
