"""The `explain` command."""

import argparse

from multiep.cli.common import Result


def explain_flags(command: argparse.ArgumentParser) -> None:
    pass


def run_explain(given: argparse.Namespace) -> Result:
    raise NotImplementedError
