"""The implementation of `sheaf.transformers`, and the parts that `sheaf.lightning` shares with it."""
