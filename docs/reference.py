"""Prints api.md, from the public modules' signatures and docstrings."""

import inspect
import re
from types import ModuleType

import headrace as hr
import headrace.onnx  # which is otherwise there only once it has been used


def _public(module):
    names = getattr(module, "__all__", None) or [name for name in vars(module) if name[0] != "_"]
    return {name: getattr(module, name) for name in sorted(names, key=lambda x: (x.lower(), x))}


def modules(module=hr):
    yield module
    for name, value in _public(module).items():
        if isinstance(value, ModuleType) and name != "compat":
            yield from modules(value)


def members(module=None):
    """Each function and class, with its path."""
    for each in [module] if module else modules():
        for name, value in _public(each).items():
            if callable(value):
                yield f"{each.__name__}.{name}".removeprefix("headrace."), value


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
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY and not any(part[0] == "*" for part in parts):
            parts.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.name != "self" and each.name[0] != "_":
            parts.append(
                stars + each.name + f"={_default(each.default)}" * (each.default is not each.empty)
            )
    return f"{path}({', '.join(parts)})"


def _methods(kind):
    """Its own, and those of its bases that are not public themselves."""
    public = {value for _, value in members() if inspect.isclass(value)} - {kind}
    for base in kind.__mro__:
        if base in public or not base.__module__.startswith("headrace"):
            return
        for name, value in vars(base).items():
            is_field = name in getattr(base, "__dataclass_fields__", ())
            if name[0] != "_" and not is_field and inspect.getattr_static(kind, name) is value:
                if isinstance(value, property):
                    yield name, value
                elif inspect.isfunction(value):
                    yield _call(name, value), value


def page():
    lines = [
        "# API reference",
        "",
        "`make docs` writes this page from the docstrings. Names follow `import headrace as hr`.",
    ]
    for module in modules():
        lines += ["", f"## {module.__name__}", "", text(module)]
        values = [
            name
            for name, x in _public(module).items()
            if not callable(x) and not isinstance(x, ModuleType)
        ]
        lines += ["", f"Values: {', '.join(f'`{name}`' for name in values)}."] * bool(values)
        for path, value in members(module):
            lines += ["", f"**`{_call(path, value)}`**", text(value)]
            methods = list(_methods(value)) if inspect.isclass(value) else []
            lines += [""] * bool(methods)
            lines += [
                " ".join([f"- `{call}`", *(method.__doc__ or "").split()])
                for call, method in methods
            ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
