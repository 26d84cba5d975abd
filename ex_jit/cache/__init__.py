"""Keeps programs on disk and on a remote store, by key. It knows no compiler and no driver.

A hit imports `key`, `entry`, `folder` and `tiers`. The other modules are imported by a miss.
"""
