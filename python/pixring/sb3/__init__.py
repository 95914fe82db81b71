"""For Stable-Baselines3: DQN(..., replay_buffer_class=pixring.sb3.ReplayBuffer), and a VecEnv."""

from .. import _adapter

with _adapter.needs("sb3"):
    from ._buffer import ReplayBuffer
    from ._buffer import _open_writer as _open_writer
    from ._her import HerReplayBuffer
    from ._vec_env import VecEnv

__all__ = ["HerReplayBuffer", "ReplayBuffer", "VecEnv"]
