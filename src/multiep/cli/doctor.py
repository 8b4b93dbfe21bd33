"""The `doctor` command."""

import argparse

from multiep.cli.building import build_flags, build_options
from multiep.cli.common import Result, offline_flag


def doctor_flags(command: argparse.ArgumentParser) -> None:
    build_flags(command)
    command.epilog = "It takes the flags of `plan`, so that it checks that very build."
    add = command.add_argument
    add("--install", action="store_true", help="run the apt or winget commands that it shows")
    offline_flag(command)


def run_doctor(given: argparse.Namespace) -> Result:
    from multiep.api import VendorOptions, doctor

    vendor = VendorOptions(
        gpu_stack=given.gpu_stack,
        cuda_version=given.cuda_version,
        cudnn_version=given.cudnn_version,
        tensorrt_version=given.tensorrt_version,
        accept_licenses=given.accept_license,
    )
    options = build_options(given)
    return doctor(
        given.target, ort=given.ort, options=options, vendor=vendor, install=given.install, offline=given.offline
    )
