"""Does DQN learn as well from a ring that loses detail as from a lossless one? See learning.py.

The game is Catch as a camera might see it: faint shapes on a textured floor, with sensor noise. The
agent learns from the ring's frames alone, but acts and is scored on the camera's own.

The settings were chosen with a lossless ring, on seeds 100 and 101.
"""

import copy
import statistics
from typing import Any, NamedTuple

import catch
import numpy as np
import torch
from catch_dqn import ENVS, EPSILON, Network

import pixring

# In grey levels. max_error=4 keeps one level in nine.
CONTRAST, NOISE = 32, 2.0
FLOOR = np.random.default_rng(0).uniform(60, 180, (catch.SIDE, catch.SIDE))
WARM_UP, UPDATES, EPISODES = 1024, 2500, 1000
LEARNT, TOLERANCE = 0.8, 0.03
BATCH, LEARNING_RATE = 64, 1e-3


class Outcome(NamedTuple):
    score: float
    changed: float  # the share of the values that the ring gave back
    worst_error: int


def _film(screens: Any, random: np.random.Generator) -> Any:
    light = random.normal(FLOOR + screens / 255 * CONTRAST, NOISE)
    return light.round().clip(0, 255).astype(np.uint8)


class FilmedCatch(catch.Catch):
    def __init__(self, random: np.random.Generator) -> None:
        super().__init__()
        self._sensor = random

    def draw(self) -> Any:
        return _film(super().draw(), self._sensor)


class Player:
    """Writes its steps to the ring, and remembers what the camera showed."""

    def __init__(self, ring: pixring.Ring, game: FilmedCatch, seed: int) -> None:
        self._game, self._writer = game, ring.writer()
        self.shown: dict[int, Any] = {}
        self._begin(seed)

    def _begin(self, seed: int | None = None) -> None:
        self.obs = self._game.reset(seed=seed)[0]
        self._writer.reset(self.obs)

    def step(self, action: int) -> None:
        obs, reward, terminated, truncated, _ = self._game.step(action)
        self.shown[self._writer.step(action, obs, reward, terminated, truncated)] = self.obs
        self.obs = obs
        if terminated or truncated:
            self._begin()


def train(seed: int, **options: Any) -> Outcome:
    """One process, so that two runs of a seed differ only by the ring's options."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's averages for dead units decay into slow numbers
    torch.manual_seed(seed)
    sensor, moves, judge = np.random.default_rng(seed).spawn(3)
    games, q = [FilmedCatch(sensor) for _ in range(ENVS)], Network()
    q_target = copy.deepcopy(q).requires_grad_(False)
    optimizer = torch.optim.Adam(q.parameters(), lr=LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, UPDATES)
    capacity = 2 * (WARM_UP + UPDATES * ENVS)  # so that none is evicted
    spaces = games[0].observation_space, games[0].action_space
    with pixring.Ring(*spaces, capacity=capacity, frame_stack=catch.STACK, **options) as ring:
        players = [Player(ring, game, seed * ENVS + n) for n, game in enumerate(games)]

        def play(actions: Any) -> None:
            for player, action in zip(players, actions.tolist(), strict=True):
                player.step(action)

        for actions in moves.integers(3, size=(WARM_UP // ENVS, ENVS)):
            play(actions)
        average = torch.as_tensor(np.array(ring.gather(np.arange(WARM_UP)).obs)).float().mean(0)

        def centred(obs: Any) -> torch.Tensor:
            return (torch.as_tensor(obs) - average) / CONTRAST

        def values(screens: Any) -> Any:
            with torch.no_grad():
                return q(centred(_film(screens, judge)))

        batches = ring.transitions(BATCH, n_step=3, gamma=0.9, device="cpu", seed=seed)
        for update in range(1, UPDATES + 1):
            with torch.no_grad():
                greedy = q(centred(np.stack([player.obs for player in players]))).argmax(1)
                explores = moves.random(ENVS) < max(EPSILON, 1 - update / 500)
                play(np.where(explores, moves.integers(3, size=ENVS), greedy.numpy()))
                batch = next(batches)
                later = centred(batch.next_obs)
                best = q_target(later).gather(1, q(later).argmax(1, keepdim=True))[:, 0]
            value = q(centred(batch.obs)).gather(1, batch.action[:, None])[:, 0]
            optimizer.zero_grad()
            (value - batch.reward - batch.discount * best).square().mean().backward()
            optimizer.step()
            schedule.step()
            if update % 50 == 0:
                q_target.load_state_dict(q.state_dict())
        shown = {index: obs for player in players for index, obs in player.shown.items()}
        stored = np.array(ring.gather(list(shown)).obs, np.int16)
    errors = np.abs(stored - np.stack(list(shown.values())))
    return Outcome(
        float(catch.evaluate(values, EPISODES, 1_000_000)),
        float((errors > 0).mean()),
        int(errors.max()),
    )


def compare(losses: dict[str, int], seeds: list[int]) -> bool:
    """Prints the table, and says whether each ring changed what it should, and taught as well."""
    print(
        "| Ring | Values changed | Worst error |", *(f"Seed {seed} |" for seed in seeds), "Mean |"
    )
    print("|---|" + "--:|" * (len(seeds) + 3))
    passed, means = True, []
    for options in [{}, *({name: value} for name, value in losses.items())]:
        runs = [train(seed, **options) for seed in seeds]
        title = "".join(f"`{name}={value}`" for name, value in options.items()) or "Lossless"
        changed = statistics.mean(run.changed for run in runs)
        worst = max(run.worst_error for run in runs)
        scores = [run.score for run in runs]
        means.append(statistics.mean(scores))
        figures = (f"{score:.3f} |" for score in (*scores, means[-1]))
        print(f"| {title} | {changed:.0%} | {worst} |", *figures, flush=True)
        passed &= changed > 0.5 and worst <= options.get("max_error", 255) if options else not worst
        passed &= min(scores) >= LEARNT and means[-1] >= means[0] - TOLERANCE
    return passed
