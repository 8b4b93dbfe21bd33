"""The `pins` command."""

import argparse
from argparse import Namespace

from multiep.cli.common import Result, offline_flag
from multiep.errors import UsageError


def pins_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("action", nargs="?", choices=("list", "fetch"), default="list")
    add("pin", nargs="?", metavar="KIND/NAME", help="for fetch, such as tensorrt/10.14.1.48")
    add("--platform", help="for fetch: whose files to take; this host's by default")
    offline_flag(command)


def run_pins(given: Namespace) -> Result:
    from multiep.pins.upkeep import fetch_pin, list_pins

    if (given.action == "fetch") != bool(given.pin):
        raise UsageError("`pins fetch` takes one pin, and `pins list` none.", "Such as: pins fetch cudnn/9.8.0.87")
    return fetch_pin(given.pin, given.platform, offline=given.offline) if given.pin else list_pins()
