"""pixring's ways of stepping envs. Each stores every step in the job's ring."""

import time
from typing import Any

import pixring
import pixring.gymnasium

from .job import Job, Network, Work
from .peers import envpool_pong, play_in_step, play_pool


def _read_options(job: Job) -> dict[str, Any]:
    return {"device": "cpu", "image_dtype": "float32"} if job.network else {}


def _vector_env(job: Job, **settings: Any) -> Any:
    return pixring.gymnasium.VectorEnv(
        [job.make_env] * job.envs,
        ring=job.ring,
        frame_stack=job.game.frame_stack,
        start_method="fork",
        **_read_options(job),
        **settings,
    )


def vector_env(job: Job, workers: int) -> Work:
    return play_in_step(job, _vector_env(job, workers=workers))


def first_ready(job: Job, workers: int, batch_size: int) -> Work:
    policy, envs = job.policy(), _vector_env(job, workers=workers, batch_size=batch_size)
    envs.async_reset(seed=0)
    while True:
        obs, _, _, _, info = envs.recv()
        envs.send(policy(obs), info["env_id"])
        yield


def _collectors(job: Job, workers: int, policy: Any) -> Any:
    play = pixring.gymnasium.Play(job.make_env, policy, envs=job.envs // workers)
    return pixring.Collectors(job.ring, play, workers, start_method="fork")


def server(job: Job, workers: int, batch_size: int) -> Work:
    policy = job.policy()
    with (
        job.ring.server(batch_size, **_read_options(job)) as requests,
        _collectors(job, workers, "server"),
    ):
        for request in requests:
            request.reply(policy(request.obs))
            yield


def collectors(job: Job, workers: int) -> Work:
    """Each worker runs the network itself, as TorchRL's do."""
    network = Network(job.game)
    job.ring.publish(network.state_dict())
    with _collectors(job, workers, network):
        while True:
            time.sleep(0.05)
            yield


def recorded_envpool(job: Job, workers: int, batch_size: int) -> Work:
    pool = envpool_pong(job, workers, batch_size)
    return play_pool(job, pixring.gymnasium.Record(pool, job.ring))
