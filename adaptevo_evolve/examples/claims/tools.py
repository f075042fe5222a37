"""A tool for the claims example."""

_HIGH_COST = {"Geneva", "London", "New York", "Singapore", "Tokyo", "Zurich"}
_STANDARD = {"Gdansk", "Graz", "Leeds", "Lille", "Omaha", "Porto", "Tampere", "Valencia"}


def city_tier(city: str) -> str | None:
    """Says whether a city is on the high-cost list or the standard one."""
    name = city.strip().title()
    return "high-cost" if name in _HIGH_COST else "standard" if name in _STANDARD else None
