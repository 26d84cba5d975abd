"""The back-end contract, the built-in back ends, and plugin discovery."""
