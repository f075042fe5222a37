"""The run folder, as typed records."""
