"""The `cache` command."""

import argparse

from multiep.cli.common import Result


def cache_flags(command: argparse.ArgumentParser) -> None:
    pass


def run_cache(given: argparse.Namespace) -> Result:
    raise NotImplementedError
