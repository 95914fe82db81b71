"""A training script whose only change is the class of its vector env trains as before."""

import pytest
from programs_support import run_with_torch

pytest.importorskip("stable_baselines3")

# Each trains twice, the second time with pixring's class, and prints a digest of its weights.
START = """
import zlib
import gymnasium as gym
import numpy as np
import torch
import pixring

def make_env(env_id, seed):
    def thunk():
        env = gym.wrappers.RecordEpisodeStatistics(gym.make(env_id))
        env.action_space.seed(seed)
        return env
    return thunk

def digest(model):
    return zlib.crc32(b"".join(each.detach().numpy().tobytes() for each in model.parameters()))
"""

GYMNASIUM = """
def train(kind):
    torch.manual_seed(0)
    envs = kind([make_env("CartPole-v1", i) for i in range(4)], copy=True, shared_memory=True)
    policy = torch.nn.Linear(envs.single_observation_space.shape[0], envs.single_action_space.n)
    optimizer, returns = torch.optim.Adam(policy.parameters(), 0.1), []
    obs, _ = envs.reset(seed=0)
    for _ in range(20):
        logps, alive = [], []
        for _ in range(64):
            choice = torch.distributions.Categorical(logits=policy(torch.as_tensor(obs)))
            actions = choice.sample()
            obs, _, terminated, _, info = envs.step(actions.numpy())
            logps.append(choice.log_prob(actions))
            alive.append(torch.as_tensor(~terminated))
            returns += info["episode"]["r"][info["_episode"]].tolist() if "episode" in info else []
        values = [torch.full((4,), 10.0)]
        for goes_on in reversed(alive):
            values.append(goes_on * (1 + 0.95 * values[-1]))
        values = torch.stack(values[:0:-1])
        optimizer.zero_grad()
        (-torch.stack(logps) * (values - values.mean())).mean().backward()
        optimizer.step()
    envs.close()
    print(digest(policy), np.mean(returns[-10:]) > 2 * np.mean(returns[:10]))

if __name__ == "__main__":
    train(gym.vector.AsyncVectorEnv)
    train(pixring.gymnasium.VectorEnv)
"""

SB3 = """
if __name__ == "__main__":
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecMonitor

    for kind in (SubprocVecEnv, pixring.sb3.VecEnv):
        envs = VecMonitor(kind([make_env("CartPole-v1", i) for i in range(2)], "forkserver"))
        model = PPO("MlpPolicy", envs, n_steps=256, batch_size=128, learning_rate=3e-3, seed=0)
        model.learn(3000)
        envs.close()
        print(digest(model.policy), np.mean([each["r"] for each in model.ep_info_buffer]) > 30)
"""


@pytest.mark.parametrize("body", [GYMNASIUM, SB3], ids=["Gymnasium", "SB3"])
def test_it_learns_the_very_same_weights(tmp_path, body):
    (tmp_path / "train.py").write_text(START + body)
    done = run_with_torch(tmp_path / "train.py")
    assert done.returncode == 0, done.stderr
    theirs, ours = done.stdout.splitlines()
    assert ours == theirs and ours.endswith("True")
