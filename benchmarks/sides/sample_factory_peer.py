"""Sample Factory's sampler with no learner. Only processes that have its packages import this."""

import multiprocessing
import time
from threading import Thread
from typing import Any

import gymnasium as gym
import torch

# Sample Factory compiles its networks with this, which torch still has but no longer exports.
torch.jit.script = torch.jit._script.script
# ruff: noqa: E402

from sample_factory.algo.sampling.simplified_sampling_api import SamplingLoop
from sample_factory.algo.utils.context import global_model_factory
from sample_factory.algo.utils.env_info import extract_env_info
from sample_factory.algo.utils.make_env import make_env_func_batched
from sample_factory.algo.utils.multiprocessing_utils import get_mp_ctx
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.model.encoder import Encoder

from .job import HIDDEN, ROLLOUT, Job, Loop, encoder, stepping
from .job import share as share

SPARING = (
    "--device=cpu --use_rnn=False --normalize_input=False --normalize_returns=False "
    "--benchmark=True --decorrelate_envs_on_one_worker=False --log_to_file=False "
    "--env_gpu_observations=False --policy_initialization=torch_default"
)


class Sighted(Encoder):  # type: ignore[misc]
    """The others' network. Sample Factory adds the last layer."""

    def __init__(self, cfg: Any, space: Any) -> None:
        super().__init__(cfg)
        self.layers = encoder(space["obs"].shape)

    def forward(self, obs: dict[str, torch.Tensor]) -> Any:
        return self.layers(obs["obs"])

    def get_out_size(self) -> int:
        return HIDDEN


class Blind(Encoder):  # type: ignore[misc]
    """The sampler always runs a network. This is the least that one can do."""

    def __init__(self, cfg: Any, space: Any) -> None:
        super().__init__(cfg)

    def forward(self, obs: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.zeros(len(obs["obs"]), 1)

    def get_out_size(self) -> int:
        return 1


class Group(gym.Env):  # type: ignore[type-arg]
    """Envs that step as one, which spares batched sampling a set of tensors for each."""

    is_multiagent = True

    def __init__(self, job: Job, size: int) -> None:
        self.observation_space, self.action_space = job.game.spaces()
        self.job, self.num_agents, self.infos = job, size, [{}] * size

    def reset(self, **_: Any) -> Any:
        self.envs = gym.vector.SyncVectorEnv([self.job.make_env] * self.num_agents, copy=False)
        return self.envs.reset()[0], self.infos

    def step(self, actions: Any) -> Any:
        return *self.envs.step(actions.reshape(-1))[:4], self.infos


@stepping
def sampler(job: Job, workers: int, batched: bool, splits: int) -> Loop:
    group = job.envs // workers // splits if batched else 1
    get_mp_ctx.mp_ctx = multiprocessing.get_context("fork")
    register_env("game", lambda *_: Group(job, group) if batched else job.make_env())
    global_model_factory().register_encoder_factory(Sighted if job.network else Blind)
    settings = {
        "env": "game",
        "train_dir": job.folder,
        "num_workers": workers,
        "num_envs_per_worker": job.envs // workers // group,
        "batched_sampling": batched,
        "worker_num_splits": splits,
        "obs_scale": 255 if job.network else 1,
        "rollout": ROLLOUT,
        "batch_size": ROLLOUT * job.envs,
    }
    arguments = [*SPARING.split(), *(f"--{name}={value}" for name, value in settings.items())]
    cfg = parse_full_cfg(parse_sf_args(arguments)[0], arguments)

    # Its SyncSamplingAPI would copy each trajectory. Here their buffers are handed straight back.
    loop = SamplingLoop(cfg, extract_env_info(make_env_func_batched(cfg, None), cfg))
    loop.init()
    loop.set_new_trajectory_callback(
        lambda _, buffers, device: loop.yield_trajectory_buffers(buffers, device)
    )
    thread = Thread(target=loop.run, daemon=True)
    thread.start()
    loop.wait_until_ready()
    loop.start()
    while thread.is_alive():
        time.sleep(0.02)
        yield None
