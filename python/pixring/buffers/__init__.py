"""What the replay buffers for Stable-Baselines3 and TorchRL share."""
