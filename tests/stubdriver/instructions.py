"""One PTX instruction as a C statement, following NVIDIA's PTX ISA."""

import re

_TYPE = re.compile(r"([busf]|bf)\d+(x2)?|pred")
_SPECIAL = re.compile(r"%(n?tid|n?ctaid)\.([xyz])")
_ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_RELATIONS = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RELATIONS |= {"ne": "!=", "lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_FLOAT_FORMULAS = {
    **{name: f"{{0}} {_OPERATORS[name]} {{1}}" for name in ("add", "sub", "mul", "div")},
    **{name: f"__builtin_{name}({{0}})" for name in ("sqrt", "sin", "cos", "tanh")},
    "fma": "__builtin_fma{suffix}({0}, {1}, {2})",
    "min": "least({0}, {1})",
    "max": "most({0}, {1})",
    "copysign": "__builtin_copysign({1}, {0})",
    "neg": "-{0}",
    "abs": "__builtin_fabs({0})",
    "rcp": "1 / {0}",
    "rsqrt": "1 / __builtin_sqrt({0})",
    "ex2": "__builtin_exp2({0})",
    "lg2": "__builtin_log2({0})",
}
# `wide` widens to 128 bits, and `count` is the last operand as a number of bits.
_INTEGER_FORMULAS = {
    **{name: f"{{0}} {_OPERATORS[name]} {{1}}" for name in ("and", "or", "xor")},
    "not": "~{0} & {ones}",
    "neg": "-{wide}{0}",
    "abs": "{0} < 0 ? -{wide}{0} : {0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "div": "{1} ? {wide}{0} / {1} : -1",
    "rem": "{1} ? {wide}{0} % {1} : -1",
    "shl": "(u128){0} << ({count} > {bits} ? {bits} : {count})",
    "shr": "{wide}{0} >> ({count} > {bits} ? {bits} : {count})",
    "bfe": "{count} ? {wide}((u128)({wide}{0} >> (u8){1}) << (128 - {count})) >> (128 - {count}) : 0",
    "bfi": "{1} ^ ((((u128){0} << (u8){2}) ^ {1}) & (((u128)1 << {count}) - 1) << (u8){2})",
    "prmt": "permute({0}, {1}, {2})",
    "clz": "{0} ? __builtin_clzll({0}) - 64 + {bits} : {bits}",
    "popc": "__builtin_popcountll({0})",
    "activemask": "ballot(1)",
}
_STATEMENTS = {"ret": "return;", "exit": "return;", "trap": 'fault("trap"); return;'}
_STATEMENTS |= {"membar": "", "fence": ""}
SYNCHRONIZING = {"bar", "barrier", "shfl", "vote", "activemask", "mma"}


def identifier(name):
    return "_" + name.replace("%", "R").replace("$", "S")


def items(text):
    """A list that commas separate, outside any braces or parentheses."""
    return [item.strip() for item in re.findall(r"(?:\{[^}]*\}|\([^)]*\)|[^,])+", text)]


def width(kind):
    return 8 if kind == "pred" else 32 if kind.endswith("x2") else int(kind.lstrip("busf"))


def _integer_type(kind):
    return f"{'s' if kind[0] == 's' else 'u'}{width(kind)}"


def bits_of(operand):
    if special := _SPECIAL.fullmatch(operand):
        return f"place.{special[1]}[{'xyz'.index(special[2])}]"
    if re.fullmatch(r"0[fFdD][0-9a-fA-F]{8,16}", operand):
        return f"0x{operand[2:]}ULL"
    if re.fullmatch(r"-?(0x[0-9a-fA-F]+|\d+)U?", operand):
        return f"({operand.rstrip('U')}ULL)"
    if operand[0] == "!":
        return "!" + bits_of(operand[1:])
    known = {"%laneid": "(place.thread % 32)", "WARP_SZ": "32"}
    return known.get(operand) or f"(u64){identifier(operand)}"


def _address(operand, nbytes):
    base, _, offset = operand.strip("[]").partition("+")
    return f"aligned({bits_of(base.strip())} + ({offset or 0}), {nbytes})"


class Instruction:
    """`type` is the last type among its modifiers, which is that of its sources."""

    def __init__(self, opcode, operands):
        self.name, *self.modifiers = opcode.split(".")
        self.types = [word for word in self.modifiers if _TYPE.fullmatch(word)] or ["b32"]
        self.type, self.operands = self.types[-1], items(operands)
        self.bits = width(self.type)
        self.wide = "(s128)" if self.type[0] == "s" else "(u128)"

    def code(self):
        if self.name in _STATEMENTS:
            return _STATEMENTS[self.name]
        if self.name in _RULES:
            return "{" + _RULES[self.name](self) + "}"
        if "f" in self.type:
            return self._float_arithmetic()
        if self.name.rstrip("c") in ("add", "sub", "mul", "mad"):
            return "{" + self._integer_arithmetic() + "}"
        facts = {"wide": self.wide, "bits": self.bits, "ones": 1 if self.type == "pred" else -1}
        count = f"(u32){bits_of(self.operands[-1])}"
        return self.set(_INTEGER_FORMULAS[self.name].format(*self.sources(), count=count, **facts))

    def among(self, words):
        return next((word for word in self.modifiers if word in words), None)

    def value(self, operand, kind=None):
        kind = kind or self.type
        if "f" not in kind:
            return f"({_integer_type(kind)}){bits_of(operand)}"
        if re.fullmatch(r"-?\d*\.\d+", operand):
            return operand
        return f"from_{kind}({self._flushed(bits_of(operand), kind)})"

    def sources(self):
        return [self.value(operand) for operand in self.operands[1:]]

    def set(self, value, kind=None, target=None):
        kind, target = kind or self.type, target or self.operands[0]
        if "f" not in kind:
            bits = f"({_integer_type(kind)})({value})"
        else:
            value = f"saturated({value})" if "sat" in self.modifiers else value
            bits = self._flushed(f"to_{kind}({value})", kind)
        return "" if target == "_" else f"{identifier(target)} = {bits};"

    def _flushed(self, bits, kind):
        return f"flushed({bits})" if kind == "f32" and "ftz" in self.modifiers else bits

    def _float_arithmetic(self):
        sources = self.sources()
        if mode := self.among(("rz", "rm", "rp")):
            operation = {**_OPERATORS, "fma": "f"}[self.name]
            operands = ", ".join([*sources, "0"][:3])
            return self.set(f"rounded('{operation}', '{mode[1]}', {self.bits}, {operands})")
        value = _FLOAT_FORMULAS[self.name].format(*sources, suffix="f" if self.bits == 32 else "")
        if "NaN" in self.modifiers:
            value = f'__builtin_isunordered({", ".join(sources)}) ? __builtin_nan("") : {value}'
        return self.set(value)

    def _integer_arithmetic(self):
        a, b, *_ = self.sources()
        kind = f"{self.type[0]}{2 * self.bits}" if "wide" in self.modifiers else self.type
        if self.name[0] == "m":
            a = f"({self.wide}{a} * {b} >> {self.bits if 'hi' in self.modifiers else 0})"
            b = "0" if self.name == "mul" else self.value(self.operands[3], kind)
        sign, unsigned = "-" if self.name[0] == "s" else "+", f"(u{width(kind)})"
        carry_in = "carry" if self.name[-1] == "c" else "0"
        carry_out = f"carry = v >> {self.bits} & 1;" if "cc" in self.modifiers else ""
        total = f"(u128){unsigned}{a} {sign} {unsigned}{b} {sign} {carry_in}"
        return f"u128 v = {total}; {carry_out} {self.set('v', kind)}"


def _call(x):
    """Parameters and the result are passed as the addresses of their bytes."""
    lists = [operand.strip("() ") for operand in x.operands if operand[0] == "("]
    (function,) = [operand for operand in x.operands if operand[0] != "("]
    return f"{identifier(function)}({', '.join(map(identifier, items(','.join(lists))))});"


def _access(x):
    registers, address = x.operands if x.name == "ld" else reversed(x.operands)
    registers, kind = items(registers.strip("{}")), _integer_type(x.type)
    moves = [
        x.set(f"p[{n}]", kind, register) if x.name == "ld" else f"p[{n}] = {bits_of(register)};"
        for n, register in enumerate(registers)
    ]
    return f"{kind} *p = (void *){_address(address, x.bits // 8 * len(registers))};" + "".join(
        moves
    )


def _move(x):
    """Either side may be a vector, whose parts are the other side's bits from the lowest up."""
    targets, sources = (items(side.strip("{}")) for side in x.operands)
    if len(targets) == len(sources):
        return x.set(bits_of(sources[0]) + (" != 0" if x.type == "pred" else ""), f"u{x.bits}")
    taken, given = x.bits // len(sources), x.bits // len(targets)
    whole = " | ".join(f"(u64)(u{taken}){bits_of(s)} << {n * taken}" for n, s in enumerate(sources))
    parts = [x.set(f"v >> {n * given}", f"u{given}", target) for n, target in enumerate(targets)]
    return f"u64 v = {whole};" + "".join(parts)


def _compare(x):
    relation, (a, b) = x.modifiers[0], map(x.value, x.operands[1:3])
    unordered = f"({a} != {a} || {b} != {b})" if "f" in x.type else "0"
    if relation in ("nan", "num"):
        holds = f"{unordered} == {int(relation == 'nan')}"
    else:
        holds = f"{unordered} ? {int(len(relation) == 3)} : {a} {_RELATIONS[relation[:2]]} {b}"
    join = x.among(("and", "or", "xor"))
    rest = f" {_OPERATORS[join]} {bits_of(x.operands[3])}" if join else ""
    if x.name == "set":
        return x.set(f"({holds}){rest} ? {1 if 'f' in x.types[0] else -1} : 0", x.types[0])
    targets = zip(x.operands[0].split("|"), ("c", "!c"), strict=False)
    return f"int c = {holds};" + "".join(x.set(c + rest, "pred", p.strip()) for p, c in targets)


def _convert(x):
    if x.modifiers == ["rna", "tf32", "f32"]:
        return x.set(f"to_tf32({x.sources()[0]})", "u32")
    to, (value, *low) = x.types[0], x.sources()
    if low:
        return x.set(f"(u32)to_{to[:-2]}({value}) << 16 | to_{to[:-2]}({low[0]})", "u32")
    if rounding := x.among(_ROUNDINGS):
        value = f"__builtin_{_ROUNDINGS[rounding]}({value})"
    if "f" not in to and ("f" in x.type or "sat" in x.modifiers):
        half = 2 ** (width(to) - 1)
        low, high = (-half, half - 1) if to[0] == "s" else (0, 2 * half - 1)
        nan = half if 64 in (x.bits, width(to)) else 0
        clamped = f"v <= {low}.0L ? {low % 2**64}ULL : v >= {high}.0L ? {high}ULL : (u64)({to})v"
        return f"long double v = {value};" + x.set(f"v != v ? {nan}ULL : {clamped}", to)
    if (mode := x.among(("rz", "rm", "rp"))) and to == "f32":
        value = f"rounded('*', '{mode[1]}', 32, {value}, 1, 0)"
    return x.set(value, to)


def _shuffle(x):
    value, b, c = x.sources()[:3]
    lanes = {
        "up": "lane - b",
        "down": "lane + b",
        "bfly": "lane ^ b",
        "idx": "first | b & ~segment",
    }
    mode, (target, *flag) = x.among(lanes), x.operands[0].split("|")
    return (
        f"int lane = place.thread % 32, b = {b} & 31, segment = {c} >> 8 & 31, first = lane & segment,"
        f" bound = first | {c} & 31 & ~segment, from = {lanes[mode]},"
        f" is_inside = from {'>=' if mode == 'up' else '<='} bound;"
        + x.set(f"shuffle({value}, is_inside ? from : lane)", target=target)
        + "".join(x.set("is_inside", "pred", p) for p in flag)
    )


def _vote(x):
    formulas = {"ballot": "ballot({})", "any": "ballot({}) != 0", "all": "!ballot(!{})"}
    return x.set(formulas[x.among(formulas)].format(bits_of(x.operands[1])))


def _atomic(x):
    target, address, *operands = x.operands if x.name == "atom" else ["_", *x.operands]
    formulas = {name: f"{{0}} {sign} {{1}}" for name, sign in _OPERATORS.items()}
    formulas |= {name: _INTEGER_FORMULAS[name] for name in ("min", "max")}
    formulas |= {"exch": "{1}", "cas": "{0} == {1} ? {2} : {0}"}
    new = formulas[x.among(formulas)].format("old", *map(x.value, operands))
    kind, place = x.type.replace("b", "u"), _address(address, x.bits // 8)
    return f"{kind} *p = (void *){place}, old = *p; *p = {new};" + x.set("old", target=target)


def _test(x):
    tests = {"finite": "isfinite", "infinite": "isinf", "notanumber": "isnan", "normal": "isnormal"}
    return x.set(f"!!__builtin_{tests[x.modifiers[0]]}({x.sources()[0]})", "pred")


def _funnel_shift(x):
    low, high, count = x.sources()
    count = f"({count} & 31)" if "wrap" in x.modifiers else f"({count} > 32 ? 32 : {count})"
    shift = f"<< {count} >> 32" if "l" in x.modifiers else f">> {count}"
    return x.set(f"((u64){high} << 32 | {low}) {shift}")


def _dot(x):
    a, b, total = map(bits_of, x.operands[1:])
    bits, skipped = (8, 0) if x.name == "dp4a" else (16, 2 if "hi" in x.modifiers else 0)
    for n in range(32 // bits):
        total += f" + (s64)({x.types[0][0]}{bits})({a} >> {bits * n})"
        total += f" * ({x.types[1][0]}8)({b} >> {8 * (n + skipped)})"
    return x.set(total)


def _mma(x):
    forms = {
        f"sync.aligned.m16n8k{depth}.row.col.f32.{kind}.{kind}.f32": kind[0]
        for kind, depth in (("f16", 16), ("bf16", 16), ("tf32", 8))
    }
    targets, a, b, sums = (items(operand.strip("{}")) for operand in x.operands)
    return (
        f"f32 sums[] = {{{', '.join(map(x.value, sums))}}};"
        f"mma('{forms['.'.join(x.modifiers)]}', sums, (u32[]){{{', '.join(map(bits_of, a + b))}}});"
        + "".join(x.set(f"sums[{n}]", target=target) for n, target in enumerate(targets))
    )


_RULES = {
    "mma": _mma,
    "bra": lambda x: f"goto {identifier(x.operands[0])};",
    "brx": lambda x: f"goto *{identifier(x.operands[1])}[(u32){bits_of(x.operands[0])}];",
    "selp": lambda x: x.set("{2} ? {0} : {1}".format(*map(bits_of, x.operands[1:])), f"u{x.bits}"),
    "call": _call,
    "cvt": _convert,
    "shfl": _shuffle,
    "vote": _vote,
    "testp": _test,
    "shf": _funnel_shift,
    **dict.fromkeys(
        ("bar", "barrier"), lambda x: "ballot(0);" if x.among(["warp"]) else "barrier();"
    ),
    **dict.fromkeys(("ld", "st"), _access),
    **dict.fromkeys(("mov", "cvta"), _move),
    **dict.fromkeys(("set", "setp"), _compare),
    **dict.fromkeys(("atom", "red"), _atomic),
    **dict.fromkeys(("dp2a", "dp4a"), _dot),
}
