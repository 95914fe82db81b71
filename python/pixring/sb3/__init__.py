"""For Stable-Baselines3: DQN(..., replay_buffer_class=pixring.sb3.ReplayBuffer), and a VecEnv."""

from .. import _adapter, _released

with _adapter.needs("sb3"):
    from ._buffer import ReplayBuffer
    from ._her import HerReplayBuffer
    from ._vec_env import VecEnv

_released.provide_sb3_names()

__all__ = ["HerReplayBuffer", "ReplayBuffer", "VecEnv"]
