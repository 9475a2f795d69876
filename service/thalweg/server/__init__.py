"""What operators see of a running app: probes, metrics, status, queries and the live page.

Only `serving`, `routes`, `peers`, `survey`, `queries` and `metrics` import the server libraries.
"""
