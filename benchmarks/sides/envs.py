"""pixring's ways of stepping envs."""

import contextlib
import functools
import time
from typing import Any

from harness.work import closing

import pixring
import pixring.gymnasium

from .env_peers import envpool_pong, play_pool
from .job import Job, Loop, Network, stepping
from .job import share as share


def _ring(job: Job) -> pixring.Ring:
    options = {"frame_stack": job.game.frame_stack, "streams": max(job.envs, 16)}
    job.ring = pixring.Ring(*job.game.spaces(), capacity=100_000, memory="512MiB", **options)
    return closing.enter_context(job.ring)


def _read_options(job: Job) -> dict[str, Any]:
    return {"device": "cpu", "image_dtype": "float32"} if job.network else {}


@stepping
def defaults(job: Job) -> Loop:
    with contextlib.closing(pixring.gymnasium.VectorEnv([job.make_env] * job.envs)) as envs:
        yield from job.play_in_step(envs)


@stepping
def vector_env(job: Job, workers: int, batch_size: int, record: bool = False) -> Loop:
    options = _read_options(job) | {"workers": workers, "start_method": "fork"}
    if record:
        options |= {"ring": _ring(job), "frame_stack": job.game.frame_stack}
    envs = pixring.gymnasium.VectorEnv([job.make_env] * job.envs, batch_size=batch_size, **options)
    with contextlib.closing(envs):
        if batch_size == job.envs:
            yield from job.play_in_step(envs)
        policy = job.policy()
        envs.async_reset(seed=0)
        while True:
            obs, rewards, _, _, info = envs.recv()
            envs.send(policy(obs), info["env_id"])
            yield obs, rewards


def _collectors(job: Job, workers: int, collect: Any) -> Any:
    return pixring.Collectors(job.ring, collect, workers, start_method="fork")


def _play(job: Job, workers: int, policy: Any) -> Any:
    play = pixring.gymnasium.Play(job.make_env, policy, envs=job.envs // workers)
    return _collectors(job, workers, play)


def _idle() -> Loop:
    while True:
        time.sleep(0.02)
        yield None


@stepping
def server(job: Job, workers: int, batch_size: int) -> Loop:
    policy, ring = job.policy(), _ring(job)
    with ring.server(batch_size, **_read_options(job)) as requests, _play(job, workers, "server"):
        for request in requests:
            request.reply(policy(request.obs))
            yield None


@stepping
def play(job: Job, workers: int) -> Loop:
    """Each worker runs the network itself, as TorchRL's do."""
    network = Network(job.game)
    _ring(job).publish(network.state_dict())
    with _play(job, workers, network):
        yield from _idle()


def _write_for_ever(make_env: Any, count: int, ring: pixring.Ring) -> None:
    lanes = [(make_env(), ring.writer()) for _ in range(count)]
    for env, writer in lanes:
        writer.reset(env.reset()[0])
    while True:
        for env, writer in lanes:
            obs, reward, done, _, _ = env.step(0)
            writer.step(0, obs, reward, done)
            if done:
                writer.reset(env.reset()[0])


@stepping
def only_writing(job: Job, workers: int) -> Loop:
    _ring(job)
    collect = functools.partial(_write_for_ever, job.make_env, job.envs // workers)
    with _collectors(job, workers, collect):
        yield from _idle()


@stepping
def recorded_envpool(job: Job, workers: int, batch_size: int) -> Loop:
    pool = envpool_pong(job, workers, batch_size)
    return play_pool(job, pixring.gymnasium.Record(pool, _ring(job)))
