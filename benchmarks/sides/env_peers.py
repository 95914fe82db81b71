"""Other ways of stepping envs. Each imports its own library."""

import functools
import multiprocessing
from typing import Any

import gymnasium as gym

from .games import new_counter
from .job import ROLLOUT, Job, Loop, Network, stepping
from .job import share as share


@stepping
def async_vector_env(job: Job) -> Loop:
    envs = gym.vector.AsyncVectorEnv(
        [job.make_env] * job.envs, shared_memory=True, copy=False, context="fork"
    )
    return job.play_in_step(envs)


@stepping
def subproc_vec_env(job: Job) -> Loop:
    from stable_baselines3.common.vec_env import SubprocVecEnv

    policy, envs = job.policy(), SubprocVecEnv([job.make_env] * job.envs, start_method="fork")
    obs = envs.reset()
    while True:
        obs, rewards, dones, _ = envs.step(policy(obs))
        yield obs, rewards * ~dones


@stepping
def pufferlib(job: Job, workers: int, **settings: Any) -> Loop:
    from pufferlib import emulation, vector

    policy = job.policy()
    envs = vector.make(
        functools.partial(emulation.GymnasiumPufferEnv, env_creator=job.make_env),
        backend=vector.Multiprocessing,
        num_envs=job.envs,
        num_workers=workers,
        overwork=True,
        sync_traj=False,
        **settings,
    )
    envs.async_reset()
    while True:
        obs, rewards, *_ = envs.recv()
        yield obs, rewards
        envs.send(policy(obs))


@stepping
def torchrl(job: Job, workers: int) -> Loop:
    from tensordict.nn import TensorDictModule
    from torchrl.collectors import MultiSyncCollector
    from torchrl.envs import GymWrapper

    def make_envs() -> Any:
        # On free envs, this is twice as fast as TorchRL's own SerialEnv.
        envs = gym.vector.SyncVectorEnv(
            [job.make_env] * (job.envs // workers),
            autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
        )
        return GymWrapper(envs, categorical_action_encoding=True)

    multiprocessing.set_start_method("fork", force=True)
    policy = (
        TensorDictModule(Network(job.game), ["observation"], ["action"]) if job.network else None
    )
    collector = MultiSyncCollector(
        [make_envs] * workers,
        policy,
        frames_per_batch=ROLLOUT * job.envs,
        cat_results="stack",
        compact_obs=True,
    )
    for _ in collector:
        yield None


def envpool_pong(job: Job, workers: int, batch_size: int) -> Any:
    """EnvPool cannot run the job's game. This is its own Pong, in C++, on `workers` threads."""
    import envpool

    return envpool.make_gymnasium(
        "Pong-v5", num_envs=job.envs, batch_size=batch_size, num_threads=workers
    )


def play_pool(job: Job, pool: Any) -> Loop:
    policy, steps = job.policy(), [new_counter(job.folder) for _ in range(job.envs)]
    pool.async_reset()
    while True:
        obs, _, _, _, info = pool.recv()
        pool.send(policy(obs), info["env_id"])
        for env in info["env_id"][info["elapsed_step"] > 0].tolist():  # the others were reset
            steps[env][0] += 1
        yield None


@stepping
def envpool(job: Job, workers: int, batch_size: int) -> Loop:
    return play_pool(job, envpool_pong(job, workers, batch_size))
