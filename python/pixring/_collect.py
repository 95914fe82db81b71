"""What `pixring run --env GYM_ID` runs in each collector: Play, into the launcher's ring."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

import pixring

if TYPE_CHECKING:
    import gymnasium

ATARI_STACK = 4


class SetupError(Exception):
    """A failure that a restart would only repeat."""


def _missing(what: str, package: str) -> SetupError:
    return SetupError(f"{what}. Install it with: {sys.executable} -m pip install {package}")


def _register_atari(env_id: str) -> None:
    try:
        ale_py = importlib.import_module("ale_py")
    except ImportError as error:
        if env_id.startswith("ALE/") or "NoFrameskip" in env_id:
            raise _missing(f"{env_id} needs ale-py", "ale-py") from error
    else:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def make_env(env_id: str) -> tuple[gymnasium.Env[Any, Any], int]:
    """The environment, and how many frames each of its observations stacks."""
    try:
        import gymnasium
    except ImportError as error:
        raise _missing("--env needs Gymnasium", "gymnasium") from error

    if env_id not in gymnasium.registry:
        _register_atari(env_id)
    try:
        env = gymnasium.make(env_id)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise SetupError(
            f"{env_id} needs a package that {sys.executable} lacks: {error}"
        ) from error
    except (gymnasium.error.Error, ValueError) as error:
        raise SetupError(
            f"Gymnasium cannot make {env_id!r}: {str(error).strip()} Give an id such as "
            "CartPole-v1 or ALE/Pong-v5, or MODULE:ID if a module of yours registers it."
        ) from error
    if not hasattr(env.unwrapped, "ale") or len(env.observation_space.shape or ()) < 2:
        return env, 1

    try:
        importlib.import_module("cv2")
    except ImportError as error:
        raise _missing("Atari preprocessing needs OpenCV", "opencv-python-headless") from error
    # The wrapper skips frames itself, and refuses an emulator that does so too.
    env.close()
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(env_id, frameskip=1))
    return gymnasium.wrappers.FrameStackObservation(env, ATARI_STACK), ATARI_STACK


def collect(env_id: str) -> None:
    first, frame_stack = make_env(env_id)
    try:
        ring = pixring.connect(first.observation_space, first.action_space, frame_stack=frame_stack)
    except (TypeError, ValueError, OSError) as error:
        first.close()
        raise SetupError(f"cannot store {env_id}: {error}") from error
    unused = [first]
    play = pixring.gymnasium.Play(
        lambda: unused.pop() if unused else make_env(env_id)[0],
        os.environ.get("PIXRING_POLICY"),
        envs=os.environ.get("PIXRING_ENVS", "1"),
    )
    with ring:
        try:
            play(ring)
        except pixring.Full as error:
            raise SetupError(f"cannot store {env_id}: {error}") from error


def main(arguments: list[str]) -> int:
    try:
        if len(arguments) != 1:
            raise SetupError("This module is started by: pixring run --env GYM_ID")
        with contextlib.suppress(pixring.Closed, KeyboardInterrupt):
            collect(arguments[0])
    except SetupError as error:
        print(
            "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(error)), file=sys.stderr
        )
        return os.EX_CONFIG  # the launcher does not restart after this status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
