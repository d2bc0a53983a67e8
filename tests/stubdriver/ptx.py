"""A PTX module as C, which exports a `struct Kernel` named `kernel_NAME` for each entry."""

import re

from .instructions import SYNCHRONIZING, Instruction, bits_of, identifier, items, width

_IGNORED = re.compile(r"//.*|^\s*\.(version|target|address_size|file|loc|pragma)\b.*", re.MULTILINE)
_TOKEN = re.compile(
    r"""\s*(?:
      (?P<linkage>(?:\.(?:visible|weak|extern)\s+)*) \.(?P<kind>entry|func) \s*
      (?:\((?P<result>[^)]*)\))? \s* (?P<name>[\w$]+) \s* (?:\((?P<parameters>[^)]*)\))?
      (?P<directives>[^{;]*) (?P<opening>[{;])
    | (?P<brace>[{}])
    | (?P<table>[\w$]+): \s* \.branchtargets (?P<targets>[^;]*);
    | (?P<label>[\w$]+):(?!:)
    | (?P<statement>[^;]*);
    )""",
    re.VERBOSE,
)
_VARIABLE = re.compile(
    r"""\.(?P<space>param|local|shared|global|const) \s+ (?:\.align\s+\d+\s+)? \.(?P<type>\w+) \s+
    (?:\.ptr[\s.\w]*?\.align\s+\d+\s+)? (?P<name>[\w$]+) (?:\[(?P<count>\d*)\])?
    (?:\s*=\s*(?P<values>.*))?""",
    re.VERBOSE | re.DOTALL,
)


def _nbytes(variable):
    return width(variable["type"]) // 8 * int(variable["count"] or 1)


class _Translation:
    def __init__(self):
        self.lines = ['#include "ptx.h"']
        self._depth = 0
        self._entry = None  # the head of the kernel that is open
        self._synchronizes = False
        self._shared_bytes = self._module_shared_bytes = 0

    def add(self, token):
        if token["kind"]:
            self._function(token)
        elif token["brace"]:
            self._brace(token["brace"])
        elif token["table"]:
            targets = ", ".join(f"&&{identifier(x)}" for x in items(token["targets"]))
            self.lines.append(f"static void *{identifier(token['table'])}[] = {{{targets}}};")
        elif token["label"]:
            self.lines.append(f"{identifier(token['label'])}:;")
        elif text := " ".join(token["statement"].split()):
            declare = self._registers if text.startswith(".reg") else self._variable
            self.lines.append(declare(text) if text[0] == "." else self._instruction(text))

    def _function(self, head):
        variables = _VARIABLE.finditer(f"{head['result']}, {head['parameters']}")
        names, name = [identifier(x["name"]) for x in variables], identifier(head["name"])
        if "extern" in head["linkage"]:
            self.lines.append(f'static void {name}() {{ fault("a call of {head["name"]}"); }}')
            return
        if head["kind"] == "entry":
            self._entry, self._synchronizes = head, False
            start = "".join(f"void *{x} = arguments[{n}];" for n, x in enumerate(names))
            names = ["*arguments"]
        else:
            start = ""
        self.lines.append(f"static void {name}({', '.join(f'void *{x}' for x in names)})")
        self.lines.append(";" if head["opening"] == ";" else f"{{ int carry; {start}")
        self._depth = int(head["opening"] == "{")

    def _brace(self, brace):
        self.lines.append(brace)
        self._depth += 1 if brace == "{" else -1
        if head := not self._depth and self._entry:
            bound = re.search(r"\.maxntid (\d+)", head["directives"])
            sizes = [_nbytes(x) for x in _VARIABLE.finditer(head["parameters"] or "")]
            self.lines.append(
                f"const struct Kernel kernel_{head['name']} = {{{identifier(head['name'])}, "
                f"{bound[1] if bound else 1024}, {self._shared_bytes}, {int(self._synchronizes)}, "
                f"(const u32[]){{{', '.join(map(str, [*sizes, 0]))}}}}};"
            )
            self._entry, self._shared_bytes = None, self._module_shared_bytes

    def _registers(self, text):
        names = []
        for name in items(re.sub(r"\.reg\s*\.\w+", "", text)):
            stem, _, count = name.rstrip(">").partition("<")
            names += [f"{stem}{n}" for n in range(int(count))] if count else [name]
        return f"u64 {', '.join(map(identifier, names))};"

    def _variable(self, text):
        variable = _VARIABLE.search(text)
        name = identifier(variable["name"])
        if variable["space"] == "shared":
            start = "SHARED_BYTES"  # where one whose size comes with the launch goes
            if variable["count"] != "":
                start = self._shared_bytes + -self._shared_bytes % 16
                self._shared_bytes = start + _nbytes(variable)
            if not self._entry:
                self._module_shared_bytes = self._shared_bytes
            return f"#undef {name}\n#define {name} (shared_memory + {start})"
        storage = "static" if variable["space"] in ("global", "const") else ""
        values = ", ".join(map(bits_of, items((variable["values"] or "").strip("{} "))))
        array = f"u{width(variable['type'])} {name}[{variable['count'] or 1}]"
        return f"{storage} _Alignas(16) {array}{f' = {{{values}}}' if values else ''};"

    def _instruction(self, text):
        guard, opcode, operands = re.fullmatch(r"(?:@(\S+) )?([\w.:]+) ?(.*)", text).groups()
        instruction = Instruction(opcode, operands)
        self._synchronizes |= instruction.name in SYNCHRONIZING
        try:
            code = instruction.code()
        except KeyError:
            raise NotImplementedError(f"the stub driver cannot run `{text}`") from None
        return f"if ({bits_of(guard)}) {{ {code} }}" if guard else code


def translate(ptx):
    translation = _Translation()
    for token in _TOKEN.finditer(_IGNORED.sub("", ptx)):
        translation.add(token)
    return "\n".join(translation.lines)
