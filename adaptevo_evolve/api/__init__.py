"""The public functions. They wire the other packages together."""
