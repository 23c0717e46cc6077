"""`tierline demo`, and the measuring from outside that benchmarks and tests share with it."""
