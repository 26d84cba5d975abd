"""One module for each benchmark; `harness` runs them."""
