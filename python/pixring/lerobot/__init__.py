"""LeRobot's dataset, with its videos decoded once into a file that every process shares."""

from .._adapter import needs

with needs("lerobot-train", __name__):
    from ._dataset import LeRobotDataset

__all__ = ["LeRobotDataset"]
