"""Hindsight experience replay."""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import her
from stable_baselines3.common.type_aliases import DictReplayBufferSamples
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.her.goal_selection_strategy import (
    KEY_TO_GOAL_STRATEGY,
    GoalSelectionStrategy,
)

from .. import _options
from ..buffers._store import as_batch_size
from ..read._batch import Batch
from ..values._convert import AnyArray
from ._buffer import SAMPLED, ReplayBuffer
from ._episodes import Episodes, Index

_EPISODES = ("start", "length", "open", "whole")


def _check_goals(space: spaces.Space[Any]) -> None:
    goals = ("achieved_goal", "desired_goal")
    if not isinstance(space, spaces.Dict) or not set(goals) <= space.spaces.keys():
        raise TypeError(
            f"observation_space is {space!r:.80}, and hindsight needs a Dict with achieved_goal "
            "and desired_goal. Use a goal environment, or pixring.sb3.ReplayBuffer."
        )
    achieved, desired = (space[key] for key in goals)
    fits = np.can_cast(np.dtype(achieved.dtype), np.dtype(desired.dtype), "same_kind")
    if achieved.shape != desired.shape or not fits:
        raise ValueError(
            f"achieved_goal has shape {achieved.shape} and dtype {achieved.dtype}, and "
            f"desired_goal {desired.shape} and {desired.dtype}, so one cannot take the other's "
            "place. Give them the same space."
        )


def _one_for_each(given: Any, goals: int) -> AnyArray:
    rewards = np.asarray(given)
    if rewards.size != goals or rewards.squeeze().ndim > 1 or rewards.dtype.kind not in "biuf":
        raise ValueError(
            f"the env's compute_reward gave {rewards.dtype}{list(rewards.shape)} for a batch of "
            f"{goals} goals. It must give one number for each: reduce over axis=-1 only."
        )
    return rewards.reshape(-1)


def _strategy(value: GoalSelectionStrategy | str) -> GoalSelectionStrategy:
    if isinstance(value, GoalSelectionStrategy):
        return value
    name = value.lower() if isinstance(value, str) else value
    return KEY_TO_GOAL_STRATEGY[
        _options.choice("goal_selection_strategy", name, tuple(KEY_TO_GOAL_STRATEGY))
    ]


class HerReplayBuffer(ReplayBuffer, her.HerReplayBuffer):
    """Takes the place of SB3's HerReplayBuffer, and draws from NumPy's generator as it does.

    `memory`, `codec`, `level`, `max_error`, `quality` and `directory` are as for ReplayBuffer.
    Of an episode that is longer than the buffer, the end that is held counts as the episode.
    """

    __module__ = "pixring.sb3"

    _OWN = (*ReplayBuffer._OWN, "_episodes", "_infos", "_cut")  # noqa: SLF001

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        env: VecEnv | None,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_sampled_goal: int = 4,
        goal_selection_strategy: GoalSelectionStrategy | str = "future",
        copy_info_dict: bool = False,
        **storage: Any,
    ) -> None:
        _check_goals(observation_space)
        for name in storage.keys() & {"n_steps", "gamma"}:
            raise TypeError(f"{name} has no meaning for relabelled rewards. Leave it out.")
        self.env = env
        self.goal_selection_strategy = _strategy(goal_selection_strategy)
        self.n_sampled_goal = _options.count("n_sampled_goal", n_sampled_goal, 0)
        self.her_ratio = 1 - 1 / (self.n_sampled_goal + 1)
        self.copy_info_dict = _options.flag("copy_info_dict", copy_info_dict)
        common = device, n_envs, optimize_memory_usage, handle_timeout_termination
        super().__init__(buffer_size, observation_space, action_space, *common, **storage)
        self._forget_episodes()

    def _forget_episodes(self) -> None:
        shape = self.buffer_size, self.n_envs
        self._episodes = Episodes(*shape)
        self._infos = np.full(shape, {}) if self.copy_info_dict else None
        self._cut = np.empty(0, np.int64)  # the tickets at which truncate_last_trajectory() ended

    @property
    def ep_start(self) -> Index:  # type: ignore[override]
        return self._episodes.start

    @property
    def ep_length(self) -> Index:  # type: ignore[override]
        return self._episodes.length

    @property
    def infos(self) -> Any:  # type: ignore[override]
        """Stored only with copy_info_dict."""
        blank = np.broadcast_to(np.array({}), self.ep_start.shape)
        return blank if self._infos is None else self._infos

    def _plain(self) -> dict[str, Any]:
        episodes = {name: getattr(self._episodes, name) for name in _EPISODES}
        return super()._plain() | {"episodes": episodes, "infos": self._infos, "cut": self._cut}

    def _take_plain(self, saved: dict[str, Any]) -> None:
        super()._take_plain(saved)
        self._episodes, self._infos, self._cut = Episodes(0, 0), saved["infos"], saved["cut"]
        vars(self._episodes).update(saved["episodes"])

    def reset(self) -> None:
        super().reset()
        self._forget_episodes()

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: AnyArray,
        reward: AnyArray,
        done: AnyArray,
        infos: list[dict[str, Any]],
    ) -> None:
        pos = self.pos
        if not self.size() and self._episodes.open.sum() + self._episodes.whole.sum():
            self._forget_episodes()  # it was emptied by setting pos and full
        super().add(obs, next_obs, action, reward, done, infos)
        self._episodes.add(pos)
        if self._infos is not None:
            self._infos[pos] = infos
        if (ended := np.flatnonzero(done)).size:
            self._episodes.finish(self.pos, ended, self._held())

    def truncate_last_trajectory(self) -> None:
        """End each environment's episode as if it had timed out, so that it can be drawn."""
        unfinished = np.flatnonzero(self._episodes.open)
        if not unfinished.size:
            return
        warnings.warn(
            "the last trajectory in the replay buffer is truncated. If the environments go on with "
            "the same episodes, pass truncate_last_traj=False.",
            stacklevel=2,
        )
        self._episodes.finish(self.pos, unfinished, self._held())
        held = self._cut[self._cut >= self._store.head - self.buffer_size * self.n_envs]
        self._cut = np.concatenate([held, self._tickets(self.pos - 1, unfinished)])

    def _is_done(self, batch: Batch) -> Any:
        return super()._is_done(batch) | np.isin(batch.index, self._cut)

    def _timed_out(self, batch: Batch) -> Any:
        cut = np.isin(batch.index, self._cut) & self.handle_timeout_termination
        return super()._timed_out(batch) | cut

    def _sample_goals(self, batch_indices: Index, env_indices: Index) -> AnyArray:
        start = self.ep_start[batch_indices, env_indices]
        length = self.ep_length[batch_indices, env_indices]
        if self.goal_selection_strategy == GoalSelectionStrategy.FINAL:
            steps = length - 1
        elif self.goal_selection_strategy == GoalSelectionStrategy.FUTURE:
            steps = np.random.randint((batch_indices - start) % self.buffer_size, length)
        else:
            steps = np.random.randint(0, length)
        tickets = self._tickets(start + steps, env_indices)
        goals = self._store.gather(tickets, fields=("next_obs.achieved_goal",))
        return np.asarray(goals.next_obs["achieved_goal"])

    def _relabel(self, batch: Batch, rows: slice, positions: Index, envs: Index) -> None:
        if self.env is None:
            raise ValueError("this buffer has no env to compute rewards with. Call set_env().")
        goals = self._sample_goals(positions, envs)
        batch.obs["desired_goal"][rows] = batch.next_obs["desired_goal"][rows] = goals
        if self._infos is None:
            infos: Any = [{} for _ in positions]
        else:
            infos = copy.deepcopy(self._infos[positions, envs])
        achieved = batch.next_obs["achieved_goal"][rows]
        rewards = self.env.env_method("compute_reward", achieved, goals, infos, indices=[0])[0]
        batch.reward[rows] = _one_for_each(rewards, len(goals))

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        batch_size = as_batch_size(batch_size)
        self._episodes.keep(self.pos, self._held())
        if not self._episodes.whole.any():
            raise RuntimeError(
                "no finished episode is held, and hindsight needs one. Raise learning_starts above "
                "an episode's length, and buffer_size or memory if one does not fit."
            )
        positions, envs = self._episodes.draw(self.pos, self.size(), batch_size)
        # SB3 relabels the first that it drew, and puts them last.
        relabelled = int(self.her_ratio * batch_size)
        tickets = self._tickets(positions, envs)
        tickets = np.concatenate([tickets[relabelled:], tickets[:relabelled]])
        batch = self._store.gather(tickets, fields=SAMPLED)
        if relabelled:
            rows = slice(batch_size - relabelled, None)
            self._relabel(batch, rows, positions[:relabelled], envs[:relabelled])
        done = batch.terminated
        if self._cut.size and not self.handle_timeout_termination:
            done |= np.isin(tickets, self._cut)
        tensor = self._host_to_tensor()
        return DictReplayBufferSamples(
            observations=self._each(tensor, self._normalize_obs(batch.obs, env)),
            actions=tensor(batch.action),
            next_observations=self._each(tensor, self._normalize_obs(batch.next_obs, env)),
            dones=tensor(done.astype(np.float32)[:, None]),
            rewards=tensor(self._normalize_reward(batch.reward[:, None], env)),
        )

    def _take_steps(self, stock: Any) -> None:
        super()._take_steps(stock)
        # The oldest steps may be the end of an episode that the stock buffer had overwritten.
        for env in range(self.n_envs):
            oldest = self._episodes.oldest(self.pos, env)
            if self._episodes.whole[env] and not stock.ep_length[oldest, env]:
                self._episodes.drop_oldest(self.pos, env)
