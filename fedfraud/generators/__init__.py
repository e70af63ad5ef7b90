"""Made-up data for demos, tests and benchmarks. It shows that the product works, not how accurate it is."""
