from functools import partial

from multiep import recipes
from multiep.declare import Platform

PLATFORM = Platform(
    name="linux-arm64",
    os="linux",
    arch="arm64",
    format="elf",
    build_hosts=("linux",),
    contribute=partial(recipes.linux, processor="aarch64"),
    artifacts=recipes.LINUX_ARTIFACTS,
)
