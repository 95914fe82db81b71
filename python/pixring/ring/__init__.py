"""The ring, its writers, its weights and its snapshots."""
