"""CA-GRPO on TRL's GRPOTrainer. Its modules need the `train` extra."""
