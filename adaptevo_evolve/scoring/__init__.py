"""Reference confidence, the two judges, the reward and the metrics."""
