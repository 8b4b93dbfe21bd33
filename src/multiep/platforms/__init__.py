"""Makes the files in the top-level `platforms` folder importable as `multiep.platforms.<name>`."""

from multiep.core.paths import content

__path__ = [str(content("platforms"))]
