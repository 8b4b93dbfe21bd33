"""The `doctor` command."""

import argparse

from multiep.cli.common import Result


def doctor_flags(command: argparse.ArgumentParser) -> None:
    pass


def run_doctor(given: argparse.Namespace) -> Result:
    raise NotImplementedError
