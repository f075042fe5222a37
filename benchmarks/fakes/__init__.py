"""Stand-ins for models, for the tests and the benchmarks. The product never uses them."""
