"""Writes api.md and api/*.md, from the public modules' signatures and docstrings."""

import inspect
import re
from collections import defaultdict
from pathlib import Path
from types import ModuleType

import headrace as hr

for _lazy in hr._LAZY_MODULES:  # which are there only once they have been used
    getattr(hr, _lazy)

DOCS = Path(__file__).parent
# A submodule has its own page. One of `headrace`'s own names goes by the longest of these prefixes
# that its definition's module has, or else to the page of a submodule that defines it, or to "ops".
TOPICS = {
    "graphs": ("Graphs, tensors and gradients", ["_src.graph"]),
    "ops": ("Ops", ["_src.graph.ops", "_ops"]),
    "variables": (
        "Variables and initializers",
        ["_src.graph.variable", "_src.graph.initializers"],
    ),
    "shapes": ("Dtypes and shapes", ["_src.shape"]),
    "functions": ("Functions and control flow", ["_src.function"]),
    "sessions": ("Sessions", ["_src.engine"]),
    "models": ("Saved models", ["_models"]),
}


def _public(module):
    present = dir(module)  # which loads the names that are deferred
    names = getattr(module, "__all__", None) or [name for name in present if name[0] != "_"]
    return {name: getattr(module, name) for name in sorted(names, key=lambda x: (x.lower(), x))}


def modules(module=hr):
    yield module
    for name, value in _public(module).items():
        if isinstance(value, ModuleType) and name != "compat":
            yield from modules(value)


def members(module=None):
    """Each function and class, with its path."""
    for owner in [module] if module else modules():
        for name, value in _public(owner).items():
            if callable(value):
                yield f"{owner.__name__}.{name}".removeprefix("headrace."), value


def text(value):
    return inspect.getdoc(value) or ""


def _default(value):
    return getattr(value, "__name__", None) or re.sub(r"<.*>", "...", repr(value))


def _call(path, value):
    try:
        parameters = list(inspect.signature(value).parameters.values())
    except ValueError:
        return path
    parts = []
    for parameter in parameters:
        name, kind, default = parameter.name, parameter.kind, parameter.default
        if kind is parameter.KEYWORD_ONLY and not any(part[0] == "*" for part in parts):
            parts.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(kind, "")
        if name != "self" and name[0] != "_":
            suffix = "" if default is parameter.empty else f"={_default(default)}"
            parts.append(stars + name + suffix)
    return f"{path}({', '.join(parts)})"


def _methods(kind):
    """All but those that a public base has already."""
    public = {value for _, value in members() if inspect.isclass(value)} - {kind}
    listed = {base for parent in public.intersection(kind.__mro__) for base in parent.__mro__}
    for base in kind.__mro__:
        if base in listed or not base.__module__.startswith("headrace"):
            continue
        for name, value in vars(base).items():
            is_field = name in getattr(base, "__dataclass_fields__", ())
            if name[0] != "_" and not is_field and inspect.getattr_static(kind, name) is value:
                if isinstance(value, property):
                    yield name, value
                # Importing `compat` adds old methods to a few classes.
                elif inspect.isfunction(value) and ".compat." not in value.__module__:
                    yield _call(name, value), value


def _entry(path, value):
    methods = _methods(value) if inspect.isclass(value) else ()
    items = [" ".join([f"- `{call}`", *(x.__doc__ or "").split()]) for call, x in methods]
    return [f"**`{_call(path, value)}`**\n{text(value)}", "\n".join(items)]


def _values(module):
    names = [
        f"`{name}`"
        for name, value in _public(module).items()
        if not callable(value) and not isinstance(value, ModuleType)
    ]
    return f"Values: {', '.join(names)}." if names else ""


def _place(value):
    """The page and the section for one of `headrace`'s own names."""
    home = value.__module__.removeprefix("headrace.")
    if isinstance(_public(hr).get(home), ModuleType):
        return home, "At the top level"
    matches = [
        (len(prefix), topic)
        for topic, (_, prefixes) in TOPICS.items()
        for prefix in prefixes
        if home.startswith(prefix)
    ]
    if not matches:
        return "ops", "Others"
    return max(matches)[1], home.rpartition(".")[2].replace("_", " ").strip().capitalize()


def _markdown(paragraphs):
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def pages():
    """Each page's text, by its path within docs/."""
    topics = {topic: [f"# {title}"] for topic, (title, _) in TOPICS.items()}
    rows = [f"| [{title}](api/{topic}.md) | `hr` |" for topic, (title, _) in TOPICS.items()]
    _, *submodules = modules()
    for module in submodules:
        name = module.__name__.removeprefix("headrace.")
        topic = name.partition(".")[0]
        if topic not in topics:
            summary = text(module).partition("\n")[0].partition(". ")[0].removesuffix(".")
            rows.append(f"| [{summary}](api/{topic}.md) | `hr.{name}` |")
        heading = f"{'#' if name == topic else '##'} {module.__name__}"
        topics.setdefault(topic, []).extend([heading, text(module), _values(module)])
        topics[topic] += [part for member in members(module) for part in _entry(*member)]
    sections = defaultdict(list)
    for path, value in members(hr):
        sections[_place(value)] += _entry(path, value)
    for (topic, section), entries in sorted(sections.items()):
        topics[topic] += [f"## {section}", *entries]
    index = [
        "# API reference",
        "`make docs` writes these pages from the docstrings. Names follow `import headrace as hr`.",
        "\n".join(["| Topic | Module |", "|---|---|", *rows]),
        "## headrace",
        text(hr),
        _values(hr),
    ]
    found = {f"api/{topic}.md": _markdown(paragraphs) for topic, paragraphs in topics.items()}
    return {"api.md": _markdown(index), **found}


def main():
    current = pages()
    (DOCS / "api").mkdir(exist_ok=True)
    for old in DOCS.glob("api/*.md"):
        old.unlink()
    for name, page in current.items():
        (DOCS / name).write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
