"""What each PTX instruction does, as C statements for one thread. Every register holds bits."""

import re
from dataclasses import dataclass, field

INTEGER = r"[bsu](?:8|16|32|64)"
ANY = rf"{INTEGER}|f32|f64|pred"
SPECIAL = {
    "%tid.x": "t->thread.number",
    "%laneid": "(t->thread.number % PTX_LANES)",
    "%ntid.x": "ptx.threads",
    "%ctaid.x": "ptx.column",
    "%ctaid.y": "ptx.row",
    "%nctaid.x": "ptx.columns",
}
# The opcode without its type, the types that it may have, and its result from {0}, {1} and so on.
# Float arithmetic must name its rounding, or an assembler would be free to fuse it.
ARITHMETIC = [
    ("mov", ANY, "{0}"),
    ("cvta.to.global", "u64", "{0}"),
    ("cvta.global", "u64", "{0}"),
    ("add", INTEGER, "{0} + {1}"),
    ("sub", INTEGER, "{0} - {1}"),
    ("mul.lo", INTEGER, "{0} * {1}"),
    ("mad.lo", INTEGER, "{0} * {1} + {2}"),
    ("mul.hi", "u16|u32", "(uint64_t){0} * {1} >> {bits}"),
    ("mul.hi", "s16|s32", "(int64_t){0} * {1} >> {bits}"),
    ("div", "[su](16|32)|u64", "{0} / ({type})ptx_divisor(&t->thread, {1})"),
    ("rem", "[su](16|32)|u64", "{0} % ({type})ptx_divisor(&t->thread, {1})"),
    ("min", INTEGER, "{0} < {1} ? {0} : {1}"),
    ("max", INTEGER, "{0} > {1} ? {0} : {1}"),
    ("neg", INTEGER, "-{0}"),
    ("abs", INTEGER, "{0} < 0 ? -{0} : {0}"),
    ("and", ANY, "{0} & {1}"),
    ("or", ANY, "{0} | {1}"),
    ("xor", ANY, "{0} ^ {1}"),
    ("not", "pred", "!{0}"),
    ("not", INTEGER, "~{0}"),
    ("popc", "b32|b64", "__builtin_popcountll({0})"),
    ("clz", "b32|b64", "{0} ? __builtin_clzll({0}) - (64 - {bits}) : {bits}"),
    ("prmt", "b32", "ptx_permute({0}, {1}, {2})"),
    ("bfe", "u32|u64", "ptx_field({0}, {1}, {2})"),
    ("bfe", "s32", "ptx_signed_field({0}, {1}, {2})"),
    ("bfi", "b32|b64", "ptx_insert({0}, {1}, {2}, {3})"),
    ("shf.l.wrap", "b32", "((uint64_t){1} << 32 | {0}) << {2} % 32 >> 32"),
    ("shf.r.wrap", "b32", "((uint64_t){1} << 32 | {0}) >> {2} % 32"),
    ("add.rn", "f32", "{0} + {1}"),
    ("sub.rn", "f32", "{0} - {1}"),
    ("mul.rn", "f32", "{0} * {1}"),
    ("div.rn", "f32", "{0} / {1}"),
]
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class Unknown(Exception):
    """The PTX has something that is not translated."""


def bits_of(kind: str) -> int:
    return 8 if kind == "pred" else int(kind[1:])


def c_type(kind: str) -> str:
    """The integer type that holds it. A predicate is 0 or 1."""
    return f"{'' if kind[0] == 's' else 'u'}int{bits_of(kind)}_t"


def elements(operand: str) -> list[str]:
    return [each.strip() for each in operand.strip("{}").split(",")]


@dataclass
class Names:
    registers: dict[str, str] = field(default_factory=dict)  # the type of each
    addresses: dict[str, int] = field(default_factory=dict)  # of variables, in their own space


@dataclass
class Code:
    """The statements of one basic block. Register %r1 is written `%r1`, for the caller to place."""

    names: Names
    statements: list[str] = field(default_factory=list)
    written: set[str] = field(default_factory=set)
    inherited: set[str] = field(default_factory=set)  # may be read before the block writes them
    accesses: int = 0
    guarded: bool = False

    def register(self, name: str, reads: bool) -> str:
        if name not in self.names.registers:
            raise Unknown(f"operand {name}")
        if name not in self.written and (reads or self.guarded):
            self.inherited.add(name)
        self.written.add(name)
        return f"`{name}`"

    def read(self, operand: str, kind: str) -> str:
        if operand.startswith("!"):
            return f"(!{self.read(operand[1:], kind)})"
        if re.fullmatch(r"0[fd][0-9A-Fa-f]+", operand):
            bits = f"0x{operand[2:]}ULL"
        elif re.fullmatch(r"-?(0x[0-9A-Fa-f]+|\d+)U?", operand) and kind[0] != "f":
            number = int(operand.rstrip("U"), 0)
            bits = f"{int(number != 0) if kind == 'pred' else number % 2**64}ULL"
        elif operand in self.names.addresses:
            bits = str(self.names.addresses[operand])
        else:
            bits = SPECIAL.get(operand) or self.register(operand, reads=True)
        return f"ptx_{kind}({bits})" if kind[0] == "f" else f"(({c_type(kind)}){bits})"

    def write(self, operand: str, kind: str, value: str) -> str:
        """A wider register takes the value extended, by its sign if it has one."""
        if operand == "_":
            return ""
        bits = f"ptx_{kind}_bits({value})" if kind[0] == "f" else f"({c_type(kind)})({value})"
        return f"{self.register(operand, reads=False)} = {bits};"

    def add(self, guard: str | None, opcode: str, operands: list[str]) -> None:
        condition = f"if ({self.read(guard, 'pred')}) " if guard else ""
        self.guarded = bool(guard)
        self.statements.append(f"{condition}{{ {self.statement(opcode, operands)} }}")
        self.guarded = False

    def statement(self, opcode: str, operands: list[str]) -> str:
        stem, _, kind = opcode.rpartition(".")
        if not re.fullmatch(ANY, kind):
            raise Unknown("instruction")
        if found := re.fullmatch(
            r"(ld|st)(?:\.(global|shared|local|param))?(?:\.nc)?(?:\.v[24])?", stem
        ):
            return self.access(found[1] == "st", found[2] or "global", kind, operands)
        target, *sources = operands
        if stem == "mov" and "{" in target + sources[0]:
            return self.repack(kind, elements(target), elements(sources[0]))
        return self.write(target, *self.result(stem, kind, sources))

    def result(self, stem: str, kind: str, sources: list[str]) -> tuple[str, str]:
        """The type and the value of an instruction that only computes."""
        bits, is_integer = bits_of(kind), re.fullmatch(INTEGER, kind)
        values = [self.read(each, kind) for each in sources[: 2 if stem == "selp" else None]]
        for name, kinds, pattern in ARITHMETIC:
            if name == stem and re.fullmatch(kinds, kind):
                return kind, pattern.format(*values, bits=bits, type=c_type(kind))
        if stem == "selp":
            return kind, f"{self.read(sources[2], 'pred')} ? {values[0]} : {values[1]}"
        if stem in ("shl", "shr") and is_integer:
            count = self.read(sources[1], "u32")
            beyond = f"{values[0]} >> {bits - 1}" if stem == "shr" and kind[0] == "s" else "0"
            sign = "<<" if stem == "shl" else ">>"
            return kind, f"{count} < {bits} ? {values[0]} {sign} {count} : {beyond}"
        if stem in ("mul.wide", "mad.wide") and is_integer and bits < 64:
            wide = f"{kind[0]}{2 * bits}"
            addend = self.read(sources[2], wide) if stem == "mad.wide" else "0"
            return wide, f"({c_type(wide)}){values[0]} * {values[1]} + {addend}"
        if (found := re.fullmatch(r"setp\.(\w+)", stem)) and is_integer and found[1] in COMPARISONS:
            return "pred", f"{values[0]} {COMPARISONS[found[1]]} {values[1]}"
        if (found := re.fullmatch(rf"cvt\.({INTEGER})", stem)) and is_integer:
            return found[1], values[0]
        if stem == "cvt.rn.f32":
            return "f32", f"(float){values[0]}"
        raise Unknown("instruction")

    def repack(self, kind: str, targets: list[str], sources: list[str]) -> str:
        """A move that joins registers, or splits one. The first part is the lowest."""
        step = bits_of(kind) // max(len(targets), len(sources))
        part = f"u{step}" if len(sources) > 1 else kind
        joined = " | ".join(
            f"(uint64_t){self.read(each, part)} << {step * i}" for i, each in enumerate(sources)
        )
        part = f"u{step}" if len(targets) > 1 else kind
        writes = (self.write(each, part, f"whole >> {step * i}") for i, each in enumerate(targets))
        return f"uint64_t whole = {joined}; {' '.join(writes)}"

    def access(self, stores: bool, space: str, kind: str, operands: list[str]) -> str:
        place, data = operands if stores else operands[::-1]
        found = re.fullmatch(r"\[([^+\]]+)(?:\+(-?\d+))?\]", place)
        if not found or (stores and space == "param"):
            raise Unknown("address")
        width = "u32" if self.names.registers.get(found[1], "").endswith("32") else "u64"
        address = f"({c_type(width)})({self.read(found[1], width)} + {found[2] or 0}LL)"
        kind = kind.replace("f", "b")
        parts = elements(data)
        declaration = f"{c_type(kind)} data[{len(parts)}]"
        memory = f"ptx_{space}(&t->thread, {address}, sizeof data, {int(stores)}, {self.accesses})"
        self.accesses += space in ("global", "shared")
        if stores:
            values = ", ".join(self.read(each, kind) for each in parts)
            flip = "data[0] ^= ptx.flipped_bits;" if space == "global" else ""
            return f"{declaration} = {{{values}}}; {flip} memcpy({memory}, data, sizeof data);"
        writes = (self.write(each, kind, f"data[{i}]") for i, each in enumerate(parts))
        return f"{declaration}; memcpy(data, {memory}, sizeof data); {' '.join(writes)}"

    def offer(self, opcode: str, operands: list[str]) -> None:
        """The first half of a shuffle, which ends a block."""
        if not re.fullmatch(r"shfl\.sync\.(up|down|bfly|idx)\.b32", opcode):
            raise Unknown("instruction")
        self.statements.append(f"t->thread.offer = {self.read(operands[1], 'b32')};")

    def accept(self, opcode: str, operands: list[str]) -> None:
        """The second half, once every lane has made its offer."""
        target, _, in_range = operands[0].partition("|")
        rest = ", ".join(self.read(each, "b32") for each in operands[2:])
        call = f"ptx_shuffle(&t->thread, PTX_{opcode.split('.')[2].upper()}, {rest})"
        writes = self.write(target, "b32", "got") + self.write(in_range or "_", "pred", "got >> 32")
        self.statements.append(f"{{ uint64_t got = {call}; {writes} }}")
