"""A compiler launcher that lets only so many heavy files compile at once. Ninja can limit only whole targets."""

import os
import re
import subprocess
import sys
import time


def main(command: list[str]) -> int:
    pattern, places = os.environ.get("MULTIEP_HEAVY_FILES"), int(os.environ.get("MULTIEP_HEAVY_JOBS", "1"))
    # Below the provider's own folders only: the user's may have any name.
    sources = (re.split(r"[\\/](?:contrib_ops|providers)[\\/]", word)[-1] for word in command if word.endswith(".cu"))
    if not pattern or not any(re.search(pattern, source) for source in sources):
        return subprocess.call(command)
    import filelock

    # In the build folder, where Ninja runs us. The system frees a lock whose holder is killed.
    locks = [filelock.FileLock(f".multiep-heavy-{place}.lock") for place in range(places)]
    while True:
        for lock in locks:
            try:
                with lock.acquire(blocking=False):
                    return subprocess.call(command)
            except filelock.Timeout:
                continue
        time.sleep(0.2)


if __name__ == "__main__":
    code = main(sys.argv[1:])
    sys.exit(128 - code if code < 0 else code)  # as a shell reports a signal
