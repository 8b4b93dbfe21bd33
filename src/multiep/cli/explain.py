"""The `explain` command."""

import argparse

from multiep.cli.common import Result


def explain_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("log", metavar="LOG", help="the log of a build or of a failed load; - for standard input")


def run_explain(given: argparse.Namespace) -> Result:
    from multiep.api.explaining import explain

    return explain(given.log)
