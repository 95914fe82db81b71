"""pixring beside Stable-Baselines3, TorchRL and cpprb, on the same recorded frames."""
