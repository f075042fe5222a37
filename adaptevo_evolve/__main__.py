"""`python -m adaptevo_evolve`, which is also how `accelerate launch -m` starts it."""

from .cli.app import main

main()
