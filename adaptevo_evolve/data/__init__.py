"""The user's files as core values, and their splits."""
