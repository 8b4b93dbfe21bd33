"""The `package` command."""

from multiep.cli import flags
from multiep.cli.command import Command, api
from multiep.model.options.flag import Flag, lower_words

COMMAND = Command(
    "Package a folder of libraries from anywhere.",
    lambda folders, **given: api("package")(*folders, **given),
    [
        Flag("DIR...", "A folder with the libraries, or one folder for each --target.", "folders"),
        Flag("--target TARGET", "Name the target that the libraries are.", "targets", lower_words, list, required=True),
        flags.PACKAGES_OUT,
        flags.FORMAT,
        flags.VENDOR["with_vendor"].but("Also take the vendor libraries that are in the folder."),
        flags.VENDOR["accept_licenses"],
        flags.VENDOR["gpus"],
        flags.VENDOR["prune_gpu_code"],
        flags.PLUGIN,
        Flag("--smoke", "Load the libraries and run a model, which is the default."),
        flags.SKIP_SMOKE,
        flags.OFFLINE,
        flags.IGNORE,
    ],
    [flags.PACKAGE_OPTIONS],
)
