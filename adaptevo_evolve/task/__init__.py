"""The user's rules, cases and tools as typed values."""
