"""For Gymnasium: Record stores an env's steps, Play collects, and VectorEnv steps many envs."""

from . import _adapter

with _adapter.needs("gymnasium"):
    from .envs._play import Play
    from .envs._record import Record
    from .envs._vector_env import VectorEnv

__all__ = ["Play", "Record", "VectorEnv"]
