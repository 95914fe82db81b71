"""C source that was written for version 0.1 still builds and runs."""

import re
import shlex
import subprocess
from pathlib import Path

from launcher_support import cli
from released_support import RELEASED

# isort: split
import packets

FROZEN = RELEASED / "frozen"
TODAY = Path(__file__).parents[2] / "lib/include"


def code_of(folder):
    return re.sub(r"/\*.*?\*/", "", (folder / "pixring.h").read_text(), flags=re.DOTALL)


def structs_of(folder):
    """For each struct, each field's name and declaration."""
    structs = {}
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", code_of(folder), re.S):
        lines = [line.strip() for line in body.split(";")[:-1]]
        lines = [line for line in lines if not line.endswith(" reserved")]  # padding, always 0
        structs[name] = {re.search(r"(\w+)(\[.*\])?$", line)[1]: line for line in lines}
    return structs


HEADER = code_of(FROZEN)
STRUCTS = structs_of(FROZEN)
PROTOTYPES = re.findall(r"^PXR_API [^;]*;", HEADER, re.MULTILINE)
MACROS = set(re.findall(r"#define (PXR_\w+)", HEADER)) - {"PXR_API", "PXR_VERSION"}
INITIALIZERS = {name for name in MACROS if name.endswith("_INIT")}
ENUM_VALUES = set(re.findall(r"PXR_\w+", "".join(re.findall(r"enum \w+ \{.*?\}", HEADER, re.S))))


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(source, headers, folder):
    link = [f"-L{packets.BUILD}", f"-Wl,-rpath,{packets.BUILD}", "-lpixring"]
    run("cc", "-O1", "-Wall", "-Werror", f"-I{headers}", source, *link, "-o", folder / source.stem)
    return folder / source.stem


def evaluate(expressions, headers, folder, declarations=""):
    prints = "".join(f'printf("%.17Lg\\n", (long double)({each}));\n' for each in expressions)
    source = folder / "evaluate.c"
    includes = "#include <pixring.h>\n#include <stdio.h>\n"
    source.write_text(f"{includes}{declarations}\nint main(void) {{\n{prints}}}\n")
    values = run(build(source, headers, folder)).split()
    return dict(zip(expressions, map(float, values), strict=True))


def test_the_released_examples_learn_to_catch(tmp_path):
    collector, learner = (
        build(FROZEN / f"{name}.c", TODAY, tmp_path) for name in ("collector", "learner")
    )
    done = cli("run", "-n", 2, "--learner", shlex.quote(str(learner)), "--", collector)
    assert "200 batches the policy catches 8 of 8 balls" in done.stdout + done.stderr


def test_every_released_function_is_exported():
    names = [re.search(r"(\w+)\(", prototype)[1] for prototype in PROTOTYPES]
    assert len(names) == HEADER.count("PXR_API ") - 1  # one is its definition
    assert [name for name in names if not hasattr(packets.library(), name)] == []
    archive = run("nm", "--defined-only", "--extern-only", packets.BUILD / "libpixring.a").split()
    assert set(names) <= set(archive)


def test_functions_and_fields_keep_their_types(tmp_path):
    """A prototype that conflicts with today's does not compile."""
    names = [re.search(r"(\w+)\(", prototype)[1] for prototype in PROTOTYPES]
    assert [name for name in names if not re.search(rf"\b{name}\(", code_of(TODAY))] == []
    copies = [f"struct old_{name} {{{';'.join(STRUCTS[name].values())};}};" for name in STRUCTS]
    same = [
        f"__builtin_types_compatible_p(__typeof__((({name} *)0)->{field}), "
        f"__typeof__(((struct old_{name} *)0)->{field}))"
        for name in STRUCTS
        for field in STRUCTS[name]
    ]
    values = evaluate(same, TODAY, tmp_path, "\n".join(PROTOTYPES + copies))
    assert [each for each in same if not values[each]] == []


def test_enums_macros_and_defaults_keep_their_values(tmp_path):
    limits = sorted(name for name in MACROS if name.startswith("PXR_MAX_"))
    fixed = [*sorted(ENUM_VALUES | (MACROS - INITIALIZERS - set(limits))), "sizeof(pxr_error)"]
    for name, fields in STRUCTS.items():
        if (initializer := f"{name.upper()}_INIT") in INITIALIZERS:
            for field, declaration in list(fields.items())[1:]:  # after `size`
                value = f"(({name}){initializer}).{field}"
                value += "[0]" if "[" in declaration else ""
                fixed.append(f"!{value}" if "*" in declaration else value)
    released, today = (evaluate(fixed + limits, folder, tmp_path) for folder in (FROZEN, TODAY))
    # The default codec is another lossless one, which reads the same.
    released["((pxr_ring_options)PXR_RING_OPTIONS_INIT).codec"] = evaluate(
        ["PXR_CODEC_AUTO"], TODAY, tmp_path
    )["PXR_CODEC_AUTO"]
    # It is 0, except that a file stays.
    released["((pxr_ring_options)PXR_RING_OPTIONS_INIT).keep"] = evaluate(
        ["PXR_UNSET"], TODAY, tmp_path
    )["PXR_UNSET"]
    assert {each: today[each] for each in fixed} == {each: released[each] for each in fixed}
    assert [limit for limit in limits if today[limit] < released[limit]] == []
