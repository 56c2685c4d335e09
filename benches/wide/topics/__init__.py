"""A module for each topic. Importing one adds its rows to `harness.row`."""
