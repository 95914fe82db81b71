"""A collector's worker process: TorchRL's own rollout, a few steps at a time, into the ring."""

import copy
import itertools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torchrl.collectors import Collector
from torchrl.envs import EnvBase

from ..buffers import _stacking
from ..buffers._store import Steps
from ..ring import _weight_bytes, _weights
from ..ring._ring import Ring, puller_of
from ..ring._writer import VectorWriter
from ..workers._seeds import Seeds
from . import _layout

# A worker holds this many steps of each environment at most, however long the batch is.
_CHUNK_STEPS = 32


class Job(NamedTuple):
    rank: int
    workers: int
    seed: int
    env: Any  # an EnvBase, or what makes one
    env_options: dict[str, Any]
    reseed_env: bool
    policy: Any
    policy_factory: Callable[[], Any] | None
    frames: int  # this worker's share of a batch
    needs_truncated: bool
    threads: int
    weights: str  # the name of the ring that carries them
    options: dict[str, Any]  # for TorchRL's collector


def tensors_of(policy: Any) -> dict[str, torch.Tensor]:
    """The parameters and buffers themselves, under their names in a state dict."""
    if not isinstance(policy, torch.nn.Module):
        return {}
    return dict(
        itertools.chain(
            policy.named_parameters(remove_duplicate=False),
            policy.named_buffers(remove_duplicate=False),
        )
    )


def make_env(env: Any, options: dict[str, Any]) -> Any:
    made = env if isinstance(env, EnvBase) else env(**options)
    if not isinstance(made, EnvBase):
        raise TypeError(
            f"create_env_fn gave {made!r:.80}, which is not a TorchRL environment. Wrap it, for "
            "example in GymWrapper."
        )
    return made


class Worker:
    """Each public method is a command from the learner."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._interrupted = False
        torch.set_num_threads(job.threads)
        Seeds(*[job.seed] * 3).sow()
        env = make_env(job.env, job.env_options)
        if job.reseed_env:
            env.set_seed(job.seed)
        _layout.Layout.of(env.fake_tensordict())  # refuses, now, what a ring cannot hold
        flags = {key if isinstance(key, str) else key[-1] for key in env.done_keys}
        if job.needs_truncated and "truncated" not in flags:
            raise ValueError(
                "set_truncated needs an environment with a 'truncated' key. Call "
                "env.add_truncated_keys()."
            )
        self._env_shape = tuple(env.batch_size)
        self._envs = math.prod(self._env_shape)
        self._length = -(-job.frames // self._envs)
        self._chunk = max(n for n in range(1, _CHUNK_STEPS + 1) if self._length % n == 0)
        policy = job.policy if job.policy_factory is None else job.policy_factory()
        if _weights.is_shared(tensors_of(policy).values()):
            policy = copy.deepcopy(policy)  # or pulls would write to the learner's
        self._collector = Collector(
            env,
            policy,
            frames_per_batch=self._chunk * self._envs,
            total_frames=-1,
            return_same_td=True,
            **job.options,
        )
        self._chunks = iter(self._collector)
        self._weights = Ring.open(job.weights)
        self._version = 0
        self._layout: _layout.Layout | None = None
        self._writer: VectorWriter | None = None
        self._first: Steps | None = None

    def shape(self) -> tuple[tuple[int, ...], int]:
        return self._env_shape, self._length

    def _pull(self) -> None:
        pulled = puller_of(self._weights).newest(self._version)
        if pulled is None:
            return
        self._version, packed = pulled
        own = tensors_of(self._collector.policy)  # a copy, if it had to change device
        check_weights(_weight_bytes.unpack(packed), own)
        _weights.load(packed, own)

    def _next_chunk(self) -> Steps:
        data = next(self._chunks)
        ids = data.get(("collector", "traj_ids"), None)
        if ids is not None:
            data = data.copy()
            data.set(("collector", "traj_ids"), ids * self._job.workers + self._job.rank)
        self._layout = self._layout or _layout.Layout.of(data)
        return self._layout.split(data)

    def _start_batch(self, at_random: bool, reset: bool) -> Steps:
        self._pull()
        self._collector.init_random_frames = sys.maxsize if at_random else 0
        if reset:
            self._collector.reset()
        return self._next_chunk()

    def describe(self, at_random: bool, reset: bool) -> tuple[str, dict[str, Any]]:
        """Begin the first batch, whose steps show what fields and stacking the ring needs."""
        self._first = self._start_batch(at_random, reset)
        assert self._layout is not None
        detector = _stacking.Detector(self._layout.observation)
        detector.watch(self._first.obs, self._first.next_obs)
        return self._layout.to_json(), detector.options()

    def attach(self, name: str) -> None:
        self._ring = Ring.open(name)
        self._writer = self._ring.vector_writer(self._envs, "disabled")

    def collect(self, at_random: bool, reset: bool) -> None:
        steps, self._first = self._first or self._start_batch(at_random, reset), None
        self._ring.version = self._version
        for chunk in range(self._length // self._chunk):
            if chunk:
                if self._interrupted:
                    return
                steps = self._next_chunk()
            for time in range(self._chunk):
                _layout.add(self._writer, _layout.take(steps, slice(time, None, self._chunk)))

    def set_seed(self, seed: int, static_seed: bool) -> int:
        Seeds(seed, seed, seed).sow()
        following = self._collector.set_seed(seed, static_seed=static_seed)
        self._collector.reset()
        return seed if following is None else int(following)

    def reset(self) -> None:
        self._collector.reset()

    def state_dict(self) -> Any:
        self._pull()
        return self._collector.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self._pull()
        self._collector.load_state_dict(state)

    def load_policy(self, state: Any) -> None:
        self._pull()
        if "policy_state_dict" in state:
            self._collector.policy.load_state_dict(state["policy_state_dict"])

    def interrupt(self) -> None:
        self._interrupted = True

    def close(self) -> None:
        self._collector.shutdown()
        if self._writer is not None:
            self._writer.close()


def check_weights(weights: dict[str, Any], own: dict[str, Any]) -> None:
    weights = _weights.rename_for(weights, own)
    unknown = sorted(weights.keys() - own.keys())
    if unknown:
        raise ValueError(
            f"the policy has no weights named {unknown[:4]}; its own are like {list(own)[:4]}. "
            "Pass the policy that the collector was given, or its state_dict()."
        )
    _weights.check_fits(weights, own, same_keys=False)


def _remake_gym_env(spec: Any, random: Any) -> Any:
    from gymnasium.envs.registration import load_env_creator

    make = spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)
    env = make(**spec.kwargs)
    env.spec, env.np_random = spec, random
    return env


def reduce_gym_env(obj: Any) -> Any:
    """MuJoCo and Atari envs pickle as their arguments, which drops their seed.

    Some, such as InvertedDoublePendulum-v5, also list those in the wrong order.
    """
    gym = sys.modules.get("gymnasium")
    is_remade = gym and isinstance(obj, gym.Env) and isinstance(obj, gym.utils.EzPickle)
    if is_remade and obj.spec is not None:
        return _remake_gym_env, (obj.spec, obj.np_random)
    return NotImplemented
