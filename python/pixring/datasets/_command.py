"""`pixring import` and `pixring export`. The launcher hands them to Python."""

import argparse
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any

from .. import _core, datasets
from .._errors import Error
from ..ring._ring import Ring
from ._paths import as_path, draft_of


def _numbers(text: str) -> list[int]:
    """0,2,5-9"""
    numbers: list[int] = []
    for item in text.split(","):
        first, dash, last = item.partition("-")
        span = range(int(first), int(last if dash else first) + 1)
        if not 0 < len(span) <= 10**7:
            raise ValueError(item)
        numbers += span
    return numbers


_numbers.__name__ = "list"  # argparse says "invalid list value"


class _Help(argparse.HelpFormatter):
    """As the launcher's own commands write it."""

    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: str | None = None) -> None:
        super().add_usage(usage, actions, groups, "Usage: " if prefix is None else prefix)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pixring")
    commands = parser.add_subparsers(required=True)

    def command(name: str, summary: str, run: Callable[..., str]) -> Callable[..., Any]:
        own = commands.add_parser(
            name, description=summary, allow_abbrev=False, formatter_class=_Help
        )
        own.set_defaults(run=run, refuse=own.error)
        own.add_argument("-f", "--force", action="store_true", help="replace what is there")
        return own.add_argument

    add = command("import", "Make a snapshot from a Minari or LeRobot dataset.", _import)
    add("source", metavar="SOURCE", help="a dataset's folder, or a local Minari id")
    add("-o", "--output", required=True, metavar="FILE", help="the snapshot to write")
    add("--episodes", type=_numbers, metavar="LIST", help="only these, such as 0,2,5-9")
    add("--exclude", action="append", default=[], metavar="NAME", help="leave out; may be repeated")
    add("--codec", choices=list(_core.RING_OPTIONS["codec"]), help="how to store the images")
    add("--max-error", type=int, metavar="N", help="let each pixel value be off by this much (0)")

    add = command("export", "Write a ring or a snapshot as a Minari dataset or a video.", _export)
    add("source", metavar="NAME_OR_FILE", help="a ring's name, or a snapshot")
    add("--to", required=True, choices=["minari", "video"])
    add("-o", "--output", required=True, metavar="OUT", help="a Minari id or folder, .mp4 or .gif")
    add("--episode", type=int, metavar="N", help="video: which one, from 0 (-1, the last)")
    add("--field", help="video: the image to show (the first)")
    add("--fps", type=float, help="video: frames a second (the dataset's, or 30)")
    return parser


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _import(arguments: argparse.Namespace) -> str:
    source = as_path("SOURCE", arguments.source)
    is_lerobot = (source / "meta").is_dir()
    is_minari = any((source / each / "metadata.json").exists() for each in ("data", "."))
    if not (is_lerobot or is_minari or arguments.source.rpartition("-v")[2].isdigit()):
        raise ValueError(
            f"{arguments.source!r} is no dataset. Give a LeRobot folder, which has meta/info.json, "
            "a Minari folder, which has data/metadata.json, or a local Minari id such as "
            "'pong/random-v0'. pixring downloads nothing."
        )
    read = datasets.from_lerobot if is_lerobot else datasets.from_minari
    options = _given(arguments, "episodes", "exclude", "codec", "max_error")
    output = as_path("FILE", arguments.output)
    # The ring lies on the output's disk, so that a dataset may be larger than the memory.
    with (
        draft_of(output, arguments.force) as draft,
        read(arguments.source, path=draft.with_name("ring"), **options) as ring,
    ):
        ring.save(draft)
        steps = len(ring)
    return f"Imported {steps:,} steps to {output} ({_core.format_size(output.stat().st_size)})."


def _open(source: str) -> Ring:
    try:
        return Ring.open(source)
    except (FileNotFoundError, ValueError):
        if not as_path("NAME_OR_FILE", source).exists():
            raise ValueError(
                f"{source!r} is neither a ring nor a file. `pixring ls` lists the rings."
            ) from None
    return Ring.load(source)


def _export(arguments: argparse.Namespace) -> str:
    options = _given(arguments, "episode", "field", "fps")
    if arguments.to == "minari" and options:
        arguments.refuse(f"--{next(iter(options))} goes with --to video. Leave it out.")
    write: Any = getattr(datasets, f"to_{arguments.to}")
    with _open(arguments.source) as ring:
        dataset = write(ring, arguments.output, overwrite=arguments.force, **options)
    if dataset is None:
        return f"Wrote {arguments.output}."
    counts = f"{dataset.total_episodes:,} episodes and {dataset.total_steps:,} steps"
    return f"Exported {counts} to {dataset.storage.data_path.parent}."


def _printable(text: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def _complain(message: object, *_: object, **__: object) -> None:
    print(f"pixring: {_printable(message)}", file=sys.stderr)


def main() -> int:
    arguments = _parser().parse_args()
    warnings.showwarning = _complain
    # As an exception, a signal removes what is half written.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        print(_printable(arguments.run(arguments)))
    except (Error, OSError, ValueError, TypeError, IndexError, ImportError) as error:
        is_worded = isinstance(error, OSError) and error.strerror and not error.filename
        _complain(error.strerror if isinstance(error, OSError) and is_worded else error)
        return 1
    return 0
