"""Diagnosis, proposals for knowledge and rubrics, and the gates that they must pass."""
