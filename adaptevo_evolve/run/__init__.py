"""The loop of stages and the run folder. Each command of the public API starts here."""
