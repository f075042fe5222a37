"""Thin Typer commands over the public API. They import it late, so that `--help` is quick."""
