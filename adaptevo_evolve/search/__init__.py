"""The steps that learn knowledge and a rubric, and the state that they pass on."""
