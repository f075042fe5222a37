"""The method's values: cases, queues, knowledge, rubrics, trajectories and settings. No model library."""
