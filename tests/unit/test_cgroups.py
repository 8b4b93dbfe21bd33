import math

import pytest
from helpers import write_files

from multiep.core.host import container_cpus, container_memory

SECOND = {"own": "0::/a/b", "a/memory.max": "900", "a/memory.stat": "anon 200\nfile 600", "a/b/memory.max": "max"}
FIRST = {"own": "3:cpu,cpuacct:/a\n2:memory:/a", "memory/a/memory.limit_in_bytes": "900", "cpu/cpu.cfs_period_us": "10"}


@pytest.mark.parametrize(
    ("files", "memory", "cpus"),
    [
        ({**SECOND, "a/b/cpu.max": "250000 100000", "cpu.max": "max 100000"}, 700, 3),
        ({**FIRST, "cpu/cpu.cfs_quota_us": "20"}, 900, 2),
        ({**FIRST, "cpu/cpu.cfs_quota_us": "-1"}, 900, math.inf),
        ({}, math.inf, math.inf),
    ],
)
def test_the_tightest_limit_counts(tmp_path, files, memory, cpus):
    places = (write_files(tmp_path, files), tmp_path / "own")
    assert (container_memory(*places), container_cpus(*places)) == (memory, cpus)
