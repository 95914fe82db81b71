"""A MuJoCo arm with two cameras learns to reach a ball, from demonstrations and from its own tries.

    python examples/robot.py --folder reach     # kill it, and the same command goes on
    python examples/robot.py --folder reach --demos ~/data/mine

One read gives each batch: half from an imported dataset and half from live collectors, with two
observations and 16 actions a sample. With no --demos, a scripted expert records the dataset first.
Your own needs the arm's actions, and its observations images.top, images.wrist and state.
Needs torch, mujoco, pixring[minari], and libosmesa6 to render with no display.
"""

import argparse
import ctypes
import json
import math
import os
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import pixring

SIDE, JOINTS, LINK = 128, 2, 0.2
CAMERAS = ("images.top", "images.wrist")  # as a LeRobot dataset names them
OBSERVATION = dict.fromkeys(CAMERAS, pixring.Array((SIDE, SIDE, 3), "uint8")) | {
    "state": pixring.Array((2 * JOINTS,), "float32")
}
ACTION = pixring.Array((JOINTS,), "float32")
FLOAT32_STEP_BYTES = 4 * sum(math.prod(part.shape) for part in (*OBSERVATION.values(), ACTION))
EPISODE, CHUNK, EXECUTED, BATCH = 40, 16, 8, 32
M_MMAP_THRESHOLD = -3
Observation = dict[str, Any]

SCENE = f"""
<mujoco>
  <option timestep="0.01" integrator="implicitfast" gravity="0 0 0"/>
  <visual>
    <quality shadowsize="0" offsamples="0" numslices="12" numstacks="6" numquads="1"/>
  </visual>
  <default><geom contype="0" conaffinity="0"/><velocity kv="5" gear="0.5"/></default>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="64" height="64"
             rgb1=".7 .6 .5" rgb2=".5 .4 .3"/>
    <material name="table" texture="tiles" texrepeat="6 6"/>
  </asset>
  <worldbody>
    <light pos="0 0 2" directional="true"/>
    <camera name="images.top" pos="0.1 0 1"/>
    <geom type="plane" size="1 1 1" material="table"/>
    <body name="ball" mocap="true"><geom size="0.04" rgba="1 0 0 1"/></body>
    <body pos="0 0 0.1">
      <joint name="shoulder"/>
      <geom type="capsule" fromto="0 0 0 {LINK} 0 0" size="0.02" rgba=".2 .4 1 1"/>
      <body pos="{LINK} 0 0">
        <joint name="elbow"/>
        <geom type="capsule" fromto="0 0 0 {LINK} 0 0" size="0.02" rgba=".2 1 .4 1"/>
        <site name="tip" pos="{LINK} 0 0"/>
        <camera name="images.wrist" pos="{LINK} 0 0.2" fovy="90"/>
      </body>
    </body>
  </worldbody>
  <actuator><velocity joint="shoulder"/><velocity joint="elbow"/></actuator>
</mujoco>
"""

parser = argparse.ArgumentParser(description="A two-camera arm, from demonstrations and practice.")
parser.add_argument("--folder", type=Path, default=Path("robot-run"), help="for the checkpoint")
parser.add_argument("--demos", help="a LeRobot folder, or a Minari folder or id, with these spaces")
parser.add_argument("--demo-episodes", type=int, default=50, help="to record, with no --demos")
parser.add_argument("--updates", type=int, default=50_000)
parser.add_argument("--capacity", default="100_000", help="live steps")
parser.add_argument("--memory", default="3GiB")
parser.add_argument("--collectors", type=int, default=2)
parser.add_argument("--min-steps", type=int, default=200, help="live steps before the first update")
parser.add_argument("--replay-ratio", type=float, default=8, help="live samples for each step")
parser.add_argument("--report-every", type=int, default=100, help="updates")
parser.add_argument("--save-every", type=int, default=1000, help="updates")
parser.add_argument("--start-method", default="spawn", help="of collectors; fork suits a CPU")
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")


class Arm:
    """Actions are the joints' speeds, in [-1, 1]. Only the cameras show where the ball is."""

    def __init__(self) -> None:
        os.environ.setdefault("MUJOCO_GL", "osmesa")
        os.environ.setdefault("LP_NUM_THREADS", "0")  # render on this thread
        # Only in collectors: OSMesa's LLVM can crash a process that later makes a torch optimizer.
        import mujoco

        self.mujoco, self.random = mujoco, np.random.default_rng()
        self.model = mujoco.MjModel.from_xml_string(SCENE)
        self.data = mujoco.MjData(self.model)
        self.renderer = mujoco.Renderer(self.model, SIDE, SIDE)

    def observe(self) -> Observation:
        self.mujoco.mj_forward(self.model, self.data)
        obs = {"state": np.concatenate([self.data.qpos, self.data.qvel / 2], dtype=np.float32)}
        for camera in CAMERAS:
            self.renderer.update_scene(self.data, camera)
            obs[camera] = self.renderer.render()
        return obs

    def reset(self) -> Observation:
        self.mujoco.mj_resetData(self.model, self.data)
        self.data.qpos, self.goal = self.random.uniform([-1.5, 0.3], [0.5, 2], (2, JOINTS))
        angles = self.goal.cumsum()
        self.data.mocap_pos = LINK * np.cos(angles).sum(), LINK * np.sin(angles).sum(), 0.04
        return self.observe()

    def step(self, action: Any) -> tuple[Observation, float]:
        self.data.ctrl = action
        self.mujoco.mj_step(self.model, self.data, nstep=5)
        obs = self.observe()
        return obs, -math.dist(self.data.site("tip").xpos[:2], self.data.mocap_pos[0, :2])

    def expert_action(self) -> Any:
        return np.clip(3 * (self.goal - self.data.qpos), -1, 1)


def demonstrate(ring: pixring.Ring, episodes: int) -> None:
    arm = Arm()
    with arm.renderer, ring.writer() as writer:
        for _ in range(episodes):
            writer.reset(arm.reset())
            for t in range(1, EPISODE + 1):
                action = arm.expert_action()
                writer.step(action, *arm.step(action), truncated=t == EPISODE)


def import_demos(args: argparse.Namespace) -> pixring.Ring:
    dataset = args.demos or args.folder.absolute() / "expert-v0"
    if not args.demos and not dataset.exists():
        with pixring.Ring(OBSERVATION, ACTION, capacity=args.demo_episodes * EPISODE) as ring:
            work = ring, demonstrate, 1, (args.demo_episodes,)
            with pixring.Collectors(*work, start_method=args.start_method) as expert:
                expert.join()
            pixring.datasets.to_minari(ring, dataset)
    if Path(dataset, "meta", "info.json").expanduser().exists():
        return pixring.datasets.from_lerobot(dataset)
    return pixring.datasets.from_minari(dataset, exclude=["infos", "exact_reward"])


class Policy(nn.Module):
    """From the last two observations: the next 16 actions, and the mean reward that it expects."""

    def __init__(self) -> None:
        super().__init__()
        self.eyes = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(2 * 3, 16, 8, stride=8),
                nn.ReLU(),
                nn.Conv2d(16, 16, 4, stride=2),
                nn.ReLU(),
                nn.Flatten(),
                nn.Linear(16 * 7 * 7, 32),
                nn.LayerNorm(32),
            )
            for _ in CAMERAS
        )
        self.head = nn.Sequential(
            nn.Linear(2 * 32 + 4 * JOINTS, 128), nn.ReLU(), nn.Linear(128, CHUNK * JOINTS + 1)
        )

    def forward(self, obs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        seen = [eye(obs[key].flatten(1, 2)) for eye, key in zip(self.eyes, CAMERAS, strict=True)]
        out = self.head(torch.cat([*seen, obs["state"].flatten(1)], 1))
        return out[:, 1:].unflatten(1, (CHUNK, JOINTS)), out[:, 0]

    @torch.no_grad()
    def plan(self, before: Observation, now: Observation) -> Tensor:
        obs = {key: torch.from_numpy(np.stack([before[key], now[key]]))[None] for key in now}
        obs |= {key: obs[key].permute(0, 1, 4, 2, 3) / 127.5 - 1 for key in CAMERAS}
        chunk: Tensor = self(obs)[0][0]
        return (chunk + 0.1 * torch.randn(JOINTS)).clamp(-1, 1)


def fix_mmap_threshold() -> None:
    """Left to adapt, glibc keeps some of torch's freed tensors, and memory creeps up by MiBs."""
    if not ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 10):
        raise OSError("mallopt() refused to fix the mmap threshold. Without glibc, drop the call.")


def collect(ring: pixring.Ring) -> None:
    fix_mmap_threshold()
    arm, policy = Arm(), Policy()
    with arm.renderer, ring.writer() as writer:
        while True:
            before = obs = arm.reset()
            writer.reset(obs)
            for t in range(EPISODE):
                if t % EXECUTED == 0:
                    ring.pull(policy)
                    chunk = policy.plan(before, obs).numpy()
                before, (obs, reward) = obs, arm.step(action := chunk[t % EXECUTED])
                writer.step(action, obs, reward, truncated=t == EPISODE - 1)


def imitation_loss(policy: Policy, batch: pixring.Batch) -> Tensor:
    """Copy every demonstration, and each try of its own that went better than it expected."""
    chunk, expected = policy(batch.obs)
    live = batch.source == 1
    surprise = batch.reward.mean(1) - expected
    counts = (~live | (surprise > 0))[:, None] & ~batch.padded["action"]
    loss: Tensor = (chunk - batch.action)[counts].square().mean() + surprise[live].square().mean()
    return loss


def save(folder: Path, ring: pixring.Ring, state: dict[str, Any]) -> None:
    """The rename makes the new checkpoint count, so a kill never parts a state from its ring."""
    snapshot = folder / f"replay-{state['update']}.pixring"
    ring.save(snapshot)
    torch.save(state | {"snapshot": snapshot.name}, folder / "learner.partial")
    (folder / "learner.partial").replace(folder / "learner.pt")
    for older in set(folder.glob("replay-*.pixring")) - {snapshot}:
        older.unlink()


def memory_figures(*rings: pixring.Ring) -> dict[str, float]:
    """Against a float32 buffer of the same steps, which keeps each observation once."""
    used = sum(ring.stats()["bytes_used"] for ring in rings)
    as_float32 = sum(map(len, rings)) * FLOAT32_STEP_BYTES
    return {"ring_bytes": used, "float32_bytes": as_float32, "times_less": as_float32 / used}


def print_report(ring: pixring.Ring, **figures: float) -> None:
    held = {key: ring.stats()[key] for key in ("written", "steps", "episode_return")}
    print(json.dumps(figures | held), flush=True)


def train(args: argparse.Namespace, report: Callable[..., None] = print_report) -> None:
    fix_mmap_threshold()
    args.folder.mkdir(parents=True, exist_ok=True)
    demos = import_demos(args)
    checkpoint = args.folder / "learner.pt"
    saved = torch.load(checkpoint, "cpu", weights_only=True) if checkpoint.exists() else {}
    if saved:
        ring = pixring.Ring.load(args.folder / saved["snapshot"])
    else:
        size = {"capacity": args.capacity, "memory": args.memory, "streams": args.collectors}
        ring = pixring.Ring(OBSERVATION, ACTION, replay_ratio=args.replay_ratio, **size)

    read: dict[str, Any] = {
        "offsets": {"obs": [-1, 0], "action": range(CHUNK), "reward": range(CHUNK)},
        "edge": "clamp",
        "fields": ["obs", "action", "reward"],
        "shift": dict.fromkeys(CAMERAS, 4),  # by key, so each camera has its own draw
        "image_dtype": "float32",
        "normalize": (0.5, 0.5),
        "channels_first": True,
        "device": args.device,
    }
    batches = pixring.mix(
        demos.transitions(BATCH // 2, **read),
        ring.transitions(BATCH // 2, min_steps=args.min_steps, **read),
    )
    policy = Policy().to(args.device)
    optimizer = torch.optim.Adam(policy.parameters(), lr=1e-3)
    parts: dict[str, Any] = {"loader": batches, "policy": policy, "optimizer": optimizer}
    for name, part in parts.items() if saved else ():
        part.load_state_dict(saved[name])
    done = saved.get("update", 0)
    ring.publish(policy.state_dict())
    losses = []

    collectors = pixring.Collectors(ring, collect, args.collectors, start_method=args.start_method)
    with demos, ring, collectors:
        for update, batch in zip(range(done + 1, args.updates + 1), batches, strict=False):
            loss = imitation_loss(policy, batch)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            ring.publish(policy.state_dict())

            if update % args.save_every == 0 or update == args.updates:
                state = {name: part.state_dict() for name, part in parts.items()}
                save(args.folder, ring, state | {"update": update})
            losses.append(loss.item())
            if update % args.report_every == 0:
                memory = memory_figures(demos, ring)
                report(ring, update=update, loss=statistics.fmean(losses), **memory)
                losses.clear()


if __name__ == "__main__":
    train(parser.parse_args())
