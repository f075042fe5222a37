"""The in-process engine. Importing anything here imports torch, so hosted use never does."""
