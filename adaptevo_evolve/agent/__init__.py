"""The decision agent and its trajectory."""
