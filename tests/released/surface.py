"""surface.py FOLDER: record the public Python names and the launcher's flags. See README.md."""

import importlib
import inspect
import json
import re
import subprocess

import archives
import packets

import pixring

MODULES = ("pixring", "distributed", "gymnasium", "ray", "sb3", "torchrl")
# Users get these from a ring, and their constructors take private objects.
MADE_BY_A_RING = ("Loader", "Request", "Server", "VectorWriter", "Writer")
PROTOCOLS = (
    *("__bool__", "__contains__", "__enter__", "__exit__", "__getitem__", "__iter__"),
    *("__len__", "__next__"),
)


def module(name):
    return importlib.import_module(name if name == "pixring" else f"pixring.{name}")


def parameters(function):
    """Each as [name, kind] or [name, kind, default]. None if the function does not say."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [repr(p.default)])] for p in found
    ]


def member(kind, name):
    static = inspect.getattr_static(kind, name)
    if isinstance(static, property):
        return {"settable": static.fset is not None}
    if not callable(value := getattr(kind, name)) or name in PROTOCOLS:
        return {}
    found = parameters(value)
    is_bound = isinstance(static, classmethod | staticmethod)
    return {"parameters": found if is_bound or found is None else found[1:]}


def _is_ours(kind):
    return kind.__module__.split(".")[0] == "pixring"


def _class(path, kind):
    bases = [base for base in kind.__mro__[1:] if not base.__module__.startswith("pixring.")]
    entries = {path: {"bases": [base.__name__ for base in bases]}}
    if kind.__name__ not in MADE_BY_A_RING and not issubclass(kind, Exception):
        entries[path]["parameters"] = parameters(kind.__init__)[1:]
    for name in sorted({name for base in filter(_is_ours, kind.__mro__) for name in vars(base)}):
        if not name.startswith("_") or name in PROTOCOLS:
            entries[f"{path}.{name}"] = member(kind, name)
    return entries


def names():
    entries = {}
    for title in MODULES:
        for name in module(title).__all__:
            value, path = getattr(module(title), name), f"{title}:{name}"
            is_class = inspect.isclass(value)
            entries |= (
                _class(path, value) if is_class else {path: {"parameters": parameters(value)}}
            )
    return entries


def launcher(*words):
    command = [packets.BUILD / "bin/pixring", *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def _key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in _key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    inner = (_key_paths(item, f"{prefix}{key}.") for key, item in value.items())
    return {prefix + key for key in value}.union(*inner)


def keys():
    """Of every report that can be had from one ring."""
    frame, number = pixring.Array((16, 16), "uint8"), pixring.Array((), "int64")
    with pixring.Ring(frame, number, capacity=100) as ring, ring.writer() as writer:
        image = [[0] * 16] * 16
        writer.add(image, 0, 0.0, image)
        listed = json.loads(launcher("ls", "--json").stdout)
        reports = {
            "Ring.stats": ring.stats(),
            "Ring.streams": ring.streams(),
            "Loader.stats": ring.transitions(1).stats(),
            "transitions": dict(next(ring.transitions(1))),
            "sequences": dict(next(ring.sequences(1, 1))),
            "pixring info": json.loads(launcher("info", ring.name, "--json").stdout),
            "pixring ls": [entry for entry in listed if entry["name"] == ring.name],
        }
    return {title: sorted(_key_paths(report)) for title, report in reports.items()}


def flags():
    """For each command, each spelling of a flag with what help calls its value."""
    commands = re.findall(r"^  (\w+) ", launcher("--help").stdout, re.MULTILINE)
    line = re.compile(r"^  (?:(-\w),|   ) (--[\w-]+) (\S*)", re.MULTILINE)
    return {
        command: {
            spelling: value
            for *spellings, value in line.findall(launcher(command, "--help").stdout)
            for spelling in filter(None, spellings)
        }
        for command in commands
    }


def main():
    def section(entries):
        lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        return "{\n" + ",\n".join(lines) + "\n}"

    record = archives.new_golden("surface.json")
    parts = (f'"{part.__name__}": {section(part())}' for part in (names, keys, flags))
    record.write_text("{" + ",\n".join(parts) + "}\n")


if __name__ == "__main__":
    main()
