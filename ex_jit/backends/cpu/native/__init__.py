"""What translated kernels need at run time, written in a subset of Python that is compiled to native code.

`language.py` describes the subset.
"""
