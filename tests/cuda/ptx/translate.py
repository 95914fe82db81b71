"""Translate PTX to C, for machine.c to run: translate.py MODULE_NAME FILE.ptx FILE.c

Each basic block becomes a function that runs it for some lanes of a warp. Anything that is not
known here stops the translation.
"""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from instructions import Code, Names, Unknown, bits_of

ENTRY = re.compile(r"\.visible\s+\.entry\s+(\w+)\s*\((.*?)\)([^{]*)\{(.*?)^\}", re.S | re.M)
STATEMENT = re.compile(r"\s*(?:[{}]|([\w$]+):|([^;]+);|(\S+))")
VARIABLE = re.compile(r"\.(param|shared|local)\s+\.align\s+(\d+)\s+\.b8\s+([\w$]+)\[(\d+)\]")
HEADER = re.compile(r"\.version [\d.]+|\.target sm_\d+|\.address_size 64")
HINT = re.compile(r"\.(maxntid|minnctapersm)[\d\s,]+")


@dataclass(eq=False)
class Block:
    code: Code
    instructions: int = 0
    ending: str = "BRANCH"
    condition: str = "0"  # on which a lane goes to `target`, and not to `following`
    target: str = ""
    following: "Block | None" = None


class Kernel:
    def __init__(self, name: str, parameter: str, hints: str, body: str) -> None:
        self.name = name
        self.names = Names()
        self.bytes = {"param": 0, "shared": 0, "local": 0}
        self.labels: dict[str, Block] = {}
        self.entry = self.last = Block(Code(self.names))
        if not self.declare(parameter.strip()) or HINT.sub("", hints).strip():
            raise Unknown(f"signature of {name}")
        for label, statement, rest in STATEMENT.findall(body):
            try:
                if rest:
                    raise Unknown("syntax")
                if label:
                    self.labels[label] = self.start() if self.last.instructions else self.last
                elif statement and not self.declare(statement):
                    self.add(statement)
            except Unknown as unknown:
                raise Unknown(
                    f"{unknown} in {name}: {' '.join((statement + rest).split())}"
                ) from None

    def declare(self, statement: str) -> bool:
        if found := VARIABLE.fullmatch(statement):
            space, alignment, name, size = found.groups()
            self.names.addresses[name] = self.bytes[space] + -self.bytes[space] % int(alignment)
            self.bytes[space] = self.names.addresses[name] + int(size)
        elif found := re.fullmatch(r"\.reg\s+\.(\w+)\s+(\S+)<(\d+)>", statement):
            self.names.registers |= {f"{found[2]}{i}": found[1] for i in range(int(found[3]))}
        elif found := re.fullmatch(r"\.reg\s+\.(\w+)\s+([%\w]+)", statement):
            self.names.registers[found[2]] = found[1]
        return bool(found) or statement.startswith(".pragma")

    def start(self) -> Block:
        block = self.last.following = Block(Code(self.names))
        self.last = block
        return block

    def add(self, statement: str) -> None:
        words = statement.split()
        guard = words.pop(0)[1:] if statement.startswith("@") else None
        opcode, operands = words[0], re.findall(r"\{.*?\}|[^,]+", "".join(words[1:]))
        block = self.last
        block.instructions += 1
        if opcode in ("bra", "bra.uni"):
            block.target = operands[0]
            block.condition = block.code.read(guard, "pred") if guard else "1"
            self.start()
        elif opcode == "ret" and not guard:
            block.ending = "RETURN"
            self.start()
        elif (opcode, operands, guard) == ("bar.sync", ["0"], None):
            block.ending = "BARRIER"
            self.start()
        elif opcode.startswith("shfl") and not guard:
            block.ending = "SHUFFLE"
            block.code.offer(opcode, operands)
            self.start().code.accept(opcode, operands)
            self.start()
        else:
            block.code.add(guard, opcode, operands)

    def successors(self, block: Block) -> list[Block]:
        goes_on = block.ending != "RETURN" and block.condition != "1"
        if (block.target and block.target not in self.labels) or (goes_on and not block.following):
            raise Unknown(f"end of a block in {self.name}")
        targets = [self.labels[block.target]] if block.target else []
        return targets + ([block.following] if goes_on and block.following else [])

    def in_order(self) -> list[Block]:
        """The reachable blocks, with each loop's together and before those that follow it.

        A warp runs the earliest block that any of its lanes has reached. So lanes that have parted
        wait for each other where their paths meet, as a GPU's do.
        """

        def ordered(start: Block, within: set[Block] | None) -> list[Block]:
            # Tarjan's components, without the edges back to `start`. They come out last first.
            depths: dict[Block, int] = {}
            stack: list[Block] = []
            order: list[Block] = []

            def visit(block: Block) -> int:
                lowest = depth = depths[block] = len(stack)
                stack.append(block)
                for each in self.successors(block):
                    if each is not start and (within is None or each in within):
                        lowest = min(lowest, depths[each] if each in depths else visit(each))
                if lowest == depth:
                    loop, stack[depth:] = stack[depth:], []
                    depths.update(dict.fromkeys(loop, sys.maxsize))
                    order[:0] = ordered(block, set(loop)) if len(loop) > 1 else loop
                return lowest

            visit(start)
            return order

        return ordered(self.entry, None)

    def declarations(self, registers: set[str]) -> str:
        kinds = self.names.registers
        return " ".join(f"uint{bits_of(kinds[r])}_t {c_name(r)};" for r in sorted(registers))

    def function(self, number: int, block: Block, kept: set[str]) -> str:
        def place(register: re.Match[str]) -> str:
            return ("t->" if register[1] in kept else "") + c_name(register[1])

        statements = [*block.code.statements, f"taken |= (uint32_t){block.condition} << slot;"]
        body = re.sub("`(.*?)`", place, "\n        ".join(statements))
        return f"""static uint32_t {self.name}_{number}(ptx_thread *const *warp, uint32_t slots)
{{
    uint32_t taken = 0;
    for (; slots; slots &= slots - 1) {{
        int slot = __builtin_ctz(slots);
        struct {self.name} *t = (struct {self.name} *)warp[slot];
        {self.declarations(block.code.written - kept)}
        {body}
    }}
    return taken;
}}
"""

    def to_c(self) -> tuple[str, str]:
        """Its definitions, and its entry in the table of kernels."""
        blocks = self.in_order()
        numbers = {block: number for number, block in enumerate(blocks)}
        kept = set().union(*(block.code.inherited for block in blocks))
        parts = [f"struct {self.name} {{ ptx_thread thread; {self.declarations(kept)} }};"]
        parts += [self.function(number, block, kept) for block, number in numbers.items()]
        parts.append(f"static const ptx_block {self.name}_blocks[] = {{")
        for block, number in numbers.items():
            ways = [numbers[each] for each in self.successors(block)] or [0]
            parts.append(
                f"    {{{self.name}_{number}, PTX_{block.ending}, {ways[0]}, {ways[-1]}, "
                f"{block.instructions}, {block.code.accesses}}},"
            )
        sizes = ", ".join(map(str, self.bytes.values()))
        entry = f'{{"{self.name}", {sizes}, sizeof(struct {self.name}), {self.name}_blocks}}'
        return "\n".join([*parts, "};"]), entry


def c_name(register: str) -> str:
    return "r_" + register.lstrip("%")


def translate(module: str, text: str) -> str:
    code = re.sub("//.*", "", text)
    if outside := HEADER.sub("", ENTRY.sub("", code)).strip():
        raise Unknown(f"text outside the kernels: {outside.splitlines()[0]}")
    definitions, entries = zip(*(Kernel(*each).to_c() for each in ENTRY.findall(code)), strict=True)
    lines = "\n".join(map(json.dumps, text.splitlines(keepends=True)))
    return "\n".join(
        [
            '#include "tests/cuda/ptx/code.h"',
            *definitions,
            f"static const ptx_kernel kernels[] = {{{', '.join(entries)}}};",
            f"const ptx_module {module} = {{kernels, {len(entries)},\n{lines}}};\n",
        ]
    )


def main() -> None:
    module, source, target = sys.argv[1:]
    sys.setrecursionlimit(20_000)
    try:
        Path(target).write_text(translate(module, Path(source).read_text()))
    except Unknown as unknown:
        sys.exit(f"{source}: unknown {unknown}. Teach it to {Path(__file__).parent}.")


if __name__ == "__main__":
    main()
