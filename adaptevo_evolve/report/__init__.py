"""Terminal and HTML views of results, and exports. Nothing here calls a model."""
