"""The trainer, the curriculum, checkpoints and launching."""
