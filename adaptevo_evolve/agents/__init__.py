"""Whatever decides a case, with its tools and precedents; and the evaluator that runs it."""
