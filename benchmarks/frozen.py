"""Time `rotaframe train DATA/train` with any further flags, twice, and score it on DATA/test.

For a cold first run, point ROTAFRAME_CACHE at a new folder.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def rotaframe(*arguments: object) -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "rotaframe", *map(str, arguments)], check=True)
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    arguments, flags = parser.parse_known_args()
    data = arguments.data
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("first", "second"):
            seconds = rotaframe("train", data / "train", "--out", Path(scratch, name), *flags)
            print(f"The {name} run took {seconds:.0f} s", flush=True)
        rotaframe("evaluate", Path(scratch, "second"), data / "test")


if __name__ == "__main__":
    main()
