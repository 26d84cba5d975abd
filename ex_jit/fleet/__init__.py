"""Building kernels ahead of use: prewarming, replaying traces, and bundles of cache entries."""

from ex_jit.fleet.warm import PrewarmReport, prewarm

__all__ = ["PrewarmReport", "prewarm"]
