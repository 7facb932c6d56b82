"""Long suites, one module each. `python -m conformance` runs them all, and `python -m conformance.NAME` runs one."""
