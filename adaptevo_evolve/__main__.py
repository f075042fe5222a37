"""`python -m adaptevo_evolve`, which is also how `accelerate launch -m` starts it."""

from .ui.cli.app import main

main()
