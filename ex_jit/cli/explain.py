"""`ex-jit explain`: whether a source is cached, and which input keeps it from being."""

import argparse

from ex_jit.cli import options
from ex_jit.cli.output import failure_fields, print_json, print_problem


def add_parser(subparsers: options.Subparsers) -> None:
    parser = options.add_command(
        subparsers, "explain", "say whether a source is cached, and if not, what differs"
    )
    parser.add_argument("file", metavar="FILE", help="a source, or anything else that prewarm takes")
    options.add_arch(parser)
    parser.add_argument("--inputs", action="store_true", help="also list everything that the key covers")
    options.add_json(parser)
    options.add_source_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    """A miss is an answer, not a failure: only a source that cannot be read exits with 1."""
    from ex_jit import build
    from ex_jit.fleet.plan import plan
    from ex_jit.fleet.tasks import Failure, describe

    with options.running_factors():
        planned = list(plan([args.file], args.arch, args.kernel, options.module_options(args)))
    results, failures = [], []
    for task in planned:
        if isinstance(task, Failure):
            failures.append(task)
            continue
        key = build.key_of(task.compiler, task.job)
        inputs = {"target": key.target, "compiler": key.compiler, **dict(sorted(key.inputs.items()))}
        explanation = build.explain(task.compiler, task.job)
        if args.json:
            cached = build.is_cached(task.compiler, task.job, remote=True)
            results.append(
                {
                    "item": task.label,
                    "arch": task.arch,
                    "cached": cached,
                    "explanation": explanation,
                    "inputs": inputs,
                }
            )
            continue
        print(explanation)
        if args.inputs:
            for label, value in inputs.items():
                print(f"  {label}: {value}")
    if args.json:
        print_json({"entries": results, "failed": failure_fields(failures)})
    for message in describe(failures):
        print_problem("error", message)
    return 1 if failures else 0
