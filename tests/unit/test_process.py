import sys

import psutil

from multiep.core.process import lines_of, running


def test_output_ends_with_the_child_though_a_server_that_it_started_keeps_the_pipe():
    server = [sys.executable, "-c", "import time; time.sleep(30)"]
    with running([sys.executable, "-c", f"import subprocess; print(subprocess.Popen({server!r}).pid)"]) as child:
        (line,) = lines_of(child)
    lingering = psutil.Process(int(line))
    assert child.returncode == 0
    assert lingering.status() != psutil.STATUS_ZOMBIE
    lingering.kill()
