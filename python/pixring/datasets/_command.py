"""`pixring import` and `pixring export`. The launcher hands them to Python."""

import argparse
import contextlib
import errno
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .. import _core, datasets
from .._errors import Corrupt, Error
from ..ring._ring import Ring
from . import _lerobot_home, _signals
from ._paths import as_path, file_draft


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
    add("source", metavar="SOURCE", help="a dataset's folder, or the id of one on this machine")
    add("-o", "--output", required=True, metavar="FILE", help="the snapshot to write")
    add("--episodes", metavar="LIST", help="only these, such as 0,2,5-9")
    add("--exclude", action="append", default=[], metavar="NAME", help="leave out; may be repeated")
    add("--resize", action="append", default=[], metavar="[KEY=]HxW", help="the pictures' size")
    codecs = list(_core.RING_OPTIONS["codec"])
    add("--codec", type=str.lower, choices=codecs, help="how to store the images")
    add("--max-error", metavar="N", help="let each pixel value be off by this much (0)")
    add("--quality", metavar="N", help="store the pictures lossily, about as JPEG would, 1 to 100")

    add = command("export", "Write a ring or a snapshot as a Minari dataset or a video.", _export)
    add("source", metavar="NAME_OR_FILE", help="a ring's name or file, or a snapshot")
    add("--to", type=str.lower, choices=["minari", "video"], help="by default, as OUT's name says")
    add("-o", "--output", required=True, metavar="OUT", help="a Minari id or folder, .mp4 or .gif")
    add("--episode", metavar="N", type=int, help="video: which one, from 0 (-1, the last)")
    add("--field", help="video: the image to show (the first)")
    add("--fps", type=float, help="video: frames a second (the dataset's, or 30)")
    return parser


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _is_versioned(name: str) -> bool:
    """As a Minari dataset's name is."""
    return re.search(r"-v\d+/*$", name) is not None


def _import(arguments: argparse.Namespace) -> str:
    source = as_path("SOURCE", arguments.source)
    is_minari = any((source / each / "metadata.json").exists() for each in ("data", "."))
    is_lerobot = (
        not is_minari and (_lerobot_home.find("SOURCE", arguments.source) / "meta").is_dir()
    )
    if not (is_lerobot or is_minari or _is_versioned(arguments.source)):
        raise ValueError(
            f"{arguments.source!r} is no dataset. Give a LeRobot folder, which has meta/info.json, "
            f"an id under {str(_lerobot_home.home())!r}, a Minari folder, which has "
            "data/metadata.json, or a local Minari id such as 'pong/random-v0'. pixring downloads "
            "nothing."
        )
    read = datasets.from_lerobot if is_lerobot else datasets.from_minari
    options = _given(arguments, "episodes", "exclude", "codec", "max_error", "quality")
    sizes = dict(each.rpartition("=")[::2] for each in arguments.resize)
    if "" in sizes and len(sizes) > 1:
        arguments.refuse("give --resize once for all pictures, or each time with a key.")
    options["resize"] = sizes.get("", sizes or None)
    output = as_path("FILE", arguments.output)
    # The ring lies on the output's disk, so that a dataset may be larger than the memory.
    with (
        file_draft(output, arguments.force) as draft,
        read(arguments.source, path=draft.with_name("ring"), keep=False, **options) as ring,
    ):
        ring.save(draft)
        steps = len(ring)
    return f"Imported {steps:,} steps to {output} ({_core.format_size(output.stat().st_size)})."


@contextlib.contextmanager
def _opened(source: str) -> Iterator[Ring]:
    """By its name, or else from a snapshot or a ring's own file."""
    with contextlib.ExitStack() as stack:
        try:
            ring = Ring.open(source)
        except (FileNotFoundError, ValueError):
            ring = _load(source, stack)
        with ring:
            yield ring


def _load(source: str, stack: contextlib.ExitStack) -> Ring:
    file = as_path("NAME_OR_FILE", source)
    if not file.exists():
        raise ValueError(f"{source!r} is neither a ring nor a file. `pixring ls` lists the rings.")
    try:
        return Ring.load(file)
    except Corrupt:
        with contextlib.suppress(Corrupt, OSError):
            return Ring.open(path=file)
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.ENOMEM):
            raise
    _complain(f"{source} does not fit in memory, so it is unpacked beside itself for now.")
    scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix=".pixring-", dir=file.parent))
    return Ring.load(file, ring_path=Path(scratch, "ring"), keep=False)


def _export(arguments: argparse.Namespace) -> str:
    options = _given(arguments, "episode", "field", "fps")
    if arguments.to is None:
        is_video = Path(arguments.output).suffix.lower() in (".mp4", ".gif")
        if not (is_video or _is_versioned(arguments.output)):
            arguments.refuse("end OUT in .mp4 or .gif, or give a Minari id such as pong/random-v0.")
        arguments.to = "video" if is_video else "minari"
    if arguments.to == "minari" and options:
        arguments.refuse(f"--{next(iter(options))} goes with --to video. Leave it out.")
    write: Any = getattr(datasets, f"to_{arguments.to}")
    with _opened(arguments.source) as ring:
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
    try:
        with _signals.stoppable(is_program=True):
            print(_printable(arguments.run(arguments)))
    except (Error, OSError, ValueError, TypeError, IndexError, ImportError) as error:
        is_worded = isinstance(error, OSError) and error.strerror and not error.filename
        said = str(error.strerror if isinstance(error, OSError) and is_worded else error)
        _complain(said.replace("overwrite=True", "--force"))
        return 1
    return 0
