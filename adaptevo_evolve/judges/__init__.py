"""Reference confidence, the judges, the objectives, the reward and the metrics."""
