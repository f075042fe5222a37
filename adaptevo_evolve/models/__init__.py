"""Model names to `dspy.LM`, with the journal, the budget and the rate limits that every call passes through."""
