"""What the tests and the benchmarks drive the product with."""
