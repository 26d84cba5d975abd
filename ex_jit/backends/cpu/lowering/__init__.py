"""Translates a PTX kernel to LLVM IR. Each family of instructions has a file in `instructions/`."""
