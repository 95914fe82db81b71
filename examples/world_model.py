"""A small Dreamer-style agent on Crafter, whose latents live in the ring.

    python examples/world_model.py
    python examples/world_model.py --steps 5000 --snapshot crafter.pixring

Collectors store the model's state with each step, as bfloat16. The learner starts each run from the
stored state of its first step, and writes the states that it computes back over the others. Needs
torch and crafter.
"""

import argparse
import ctypes
import json
import os
import statistics
from collections.abc import Callable

import crafter
import torch
from torch import Tensor, nn
from torch.nn import functional

import pixring

SIDE, ACTIONS = 64, 17
SKETCH = 16  # the side at which the model draws frames, to spare a CPU
BATCH, LENGTH = 16, 65  # one position of context, and 64 to learn from
DETER, GROUPS, CLASSES, HIDDEN = 128, 8, 8, 64
STOCH = GROUPS * CLASSES
HORIZON, GAMMA, LAMBDA = 15, 0.997, 0.95
M_MMAP_THRESHOLD = -3

parser = argparse.ArgumentParser(description="A small Dreamer-style agent on Crafter.")
parser.add_argument("--steps", type=int, default=1_000_000, help="of all collectors together")
parser.add_argument("--capacity", default="200_000")
parser.add_argument("--memory", default="2GiB")
parser.add_argument("--collectors", type=int, default=1)
parser.add_argument("--area", type=int, default=64, help="tiles on a side; fewer reset sooner")
parser.add_argument("--min-steps", type=int, default=1040, help="steps before the first update")
parser.add_argument("--replay-ratio", type=float, default=32, help="samples for each step written")
parser.add_argument("--report-every", type=int, default=20, help="updates")
parser.add_argument("--snapshot", help="a file for the ring, latents included, at the end")
parser.add_argument("--start-method", default="spawn", help="of collectors; fork suits a CPU")
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN), nn.LayerNorm(HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, outputs)
    )


def log_probabilities(logits: Tensor) -> Tensor:
    return logits.unflatten(-1, (GROUPS, CLASSES)).log_softmax(-1)


def draw(logp: Tensor) -> Tensor:
    return functional.gumbel_softmax(logp, hard=True).flatten(-2)


def divergence(logp: Tensor, logq: Tensor) -> Tensor:
    """KL, of which the first nat is free."""
    return (logp.exp() * (logp - logq)).sum((-2, -1)).clamp(min=1).mean()


class Agent(nn.Module):
    """A state is the recurrent part `deter` and the drawn part `stoch`, side by side."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 16, 8, stride=8), nn.SiLU(), nn.Flatten(), mlp(16 * 8 * 8, HIDDEN)
        )
        self.decoder = mlp(DETER + STOCH, 3 * SKETCH * SKETCH)
        self.cell = nn.GRUCell(STOCH + ACTIONS, DETER)
        self.prior, self.posterior = mlp(DETER, STOCH), mlp(DETER + HIDDEN, STOCH)
        self.reward, self.alive = mlp(DETER + STOCH, 1), mlp(DETER + STOCH, 1)
        self.actor, self.critic = mlp(DETER + STOCH, ACTIONS), mlp(DETER + STOCH, 1)

    def advance(self, state: Tensor, action: Tensor) -> Tensor:
        inputs = torch.cat([state[:, DETER:], functional.one_hot(action, ACTIONS)], 1)
        deter: Tensor = self.cell(inputs, state[:, :DETER])
        return deter

    def observe(
        self, state: Tensor, action: Tensor, seen: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The state after `action` and then the encoded frame `seen`, and its posterior."""
        deter = self.advance(state, action) * ~first[:, None]
        logp = log_probabilities(self.posterior(torch.cat([deter, seen], 1)))
        return torch.cat([deter, draw(logp)], 1), logp

    def choose(self, state: Tensor) -> Tensor:
        return torch.multinomial(self.actor(state).softmax(1), 1).squeeze(1)


def model_loss(agent: Agent, batch: pixring.Batch) -> tuple[Tensor, Tensor]:
    """The loss of every position but the first, and their new states."""
    frames = batch.obs.flatten(0, 1)
    seen = agent.encoder(frames).unflatten(0, (BATCH, LENGTH)).unbind(1)
    state = torch.cat([batch.deter[:, 0], batch.stoch[:, 0]], 1).float()
    steps = []
    for t in range(1, LENGTH):
        state, logp = agent.observe(state, batch.action[:, t - 1], seen[t], batch.first[:, t])
        steps.append((state, logp))
    states, posterior = (torch.stack(column, 1) for column in zip(*steps, strict=True))

    sketches = functional.avg_pool2d(frames, SIDE // SKETCH).view(BATCH, LENGTH, -1)
    loss: Tensor = (agent.decoder(states) - sketches[:, 1:]).square().sum(2).mean()
    # In the arrival layout, a position's reward and `terminated` came with its frame.
    loss += functional.mse_loss(agent.reward(states).squeeze(2), batch.reward[:, 1:])
    alive = 1 - batch.terminated[:, 1:].float()
    loss += functional.binary_cross_entropy_with_logits(agent.alive(states).squeeze(2), alive)
    prior = log_probabilities(agent.prior(states[..., :DETER]))
    loss += divergence(posterior.detach(), prior) + 0.1 * divergence(posterior, prior.detach())
    return loss, states.detach()


def behaviour_loss(agent: Agent, start: Tensor) -> Tensor:
    """Actor and critic learn from what the model imagines after `start`."""
    with torch.no_grad():
        dream, actions = [start], []
        for _ in range(HORIZON):
            actions.append(agent.choose(dream[-1]))
            deter = agent.advance(dream[-1], actions[-1])
            dream.append(torch.cat([deter, draw(log_probabilities(agent.prior(deter)))], 1))
        states = torch.stack(dream)
        reward, alive = agent.reward(states), agent.alive(states).sigmoid()
        value = agent.critic(states)
        returns = value.clone()
        for t in reversed(range(HORIZON)):
            ahead = value[t + 1].lerp(returns[t + 1], LAMBDA)
            returns[t] = reward[t + 1] + GAMMA * alive[t + 1] * ahead
    logp = agent.actor(states[:-1]).log_softmax(2)
    gain = logp.gather(2, torch.stack(actions)[..., None]) * (returns - value)[:-1]
    entropy = -(logp.exp() * logp).sum(2, keepdim=True)
    losses: Tensor = (agent.critic(states[:-1]) - returns[:-1]).square() - gain - 3e-4 * entropy
    return (losses * alive[:-1].cumprod(0)).mean()


@torch.no_grad()
def collect(ring: pixring.Ring, area: int) -> None:
    env = crafter.Env(area=(area, area), seed=int(os.environ["PIXRING_RANK"]))
    agent, writer = Agent(), ring.writer()
    state, action = torch.zeros(1, DETER + STOCH), torch.zeros(1, dtype=torch.int64)
    done = True
    while True:
        if done:
            writer.reset(obs := env.reset())
        ring.pull(agent)
        seen = agent.encoder(torch.from_numpy(obs).permute(2, 0, 1)[None] / 255 - 0.5)
        state, _ = agent.observe(state, action, seen, torch.tensor([bool(done)]))
        action = agent.choose(state)
        obs, reward, done, info = env.step(action.item())
        dead = info["discount"] == 0
        deter, stoch = state[0].split(DETER)
        writer.step(action.item(), obs, reward, dead, done and not dead, deter=deter, stoch=stoch)


def print_report(ring: pixring.Ring, **figures: float) -> None:
    held = {key: ring.stats()[key] for key in ("written", "steps", "bytes_used", "episode_return")}
    print(json.dumps(figures | held), flush=True)


def train(args: argparse.Namespace, report: Callable[..., None] = print_report) -> None:
    # Left to adapt, glibc keeps some of torch's freed tensors, and memory swings by a few MiB.
    if not ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 10):
        raise OSError("mallopt() refused to fix the mmap threshold. Without glibc, drop the call.")
    ring = pixring.Ring(
        pixring.Array((SIDE, SIDE, 3), "uint8"),
        pixring.Array((), "int64"),
        extras={
            "deter": pixring.Array((DETER,), "bfloat16"),
            "stoch": pixring.Array((STOCH,), "bfloat16"),
        },
        mutable=["deter", "stoch"],
        capacity=args.capacity,
        memory=args.memory,
        replay_ratio=args.replay_ratio,
        streams=args.collectors,
    )
    batches = ring.sequences(
        BATCH,
        LENGTH,
        layout="arrival",
        fresh_first=True,
        pad=False,  # runs cross episodes, so only a collector's very last steps would need it
        device=args.device,
        image_dtype="float32",
        normalize=(0.5, 1),
        channels_first=True,
        min_steps=args.min_steps,
    )
    agent = Agent().to(args.device)
    optimizer = torch.optim.Adam(agent.parameters(), lr=1e-3)
    ring.publish(agent.state_dict())
    losses = []

    work = ring, collect, args.collectors, (args.area,)
    with ring, pixring.Collectors(*work, start_method=args.start_method):
        for update, batch in enumerate(batches, 1):
            loss, states = model_loss(agent, batch)
            optimizer.zero_grad()
            torch.autograd.backward(loss + behaviour_loss(agent, states[:, ::16].flatten(0, 1)))
            optimizer.step()
            # A final observation has the index -1, and is skipped, as is a step evicted meanwhile.
            ring.update(batch.index[:, 1:], deter=states[..., :DETER], stoch=states[..., DETER:])
            ring.publish(agent.state_dict())

            losses.append(loss.item())
            if update % args.report_every == 0:
                report(ring, update=update, loss=statistics.fmean(losses))
                losses.clear()
                if ring.stats()["written"] >= args.steps:
                    break
        if args.snapshot:
            ring.save(args.snapshot)


if __name__ == "__main__":
    train(parser.parse_args())
