"""Makes the files in the top-level `eps` folder importable as `multiep.eps.<name>`."""

from multiep.core.paths import content

__path__ = [str(content("eps"))]
