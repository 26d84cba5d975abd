"""Each operator at the sizes of real models, for the benchmarks and the tests."""

from tools.benchmarks.operator_cases import lidar, matrix, streaming

TOKEN_COUNTS = (1, 64, 4096)


def all_cases(token_counts=TOKEN_COUNTS):
    """An operator's first case is its headline."""
    for tokens in sorted(token_counts, reverse=True):
        for family in (streaming, matrix, lidar):
            yield from family.cases(tokens)
