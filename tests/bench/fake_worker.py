"""Stands in for a benchmark's processes: `python fake_worker.py FOLDER MODULE [ARGUMENTS]`.

FOLDER/script.json says what happens to each "framework/case", and FOLDER/log gets what was started.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

BUILT = {"losses": [1.0] * 10, "first_ten_s": 1}
REPLIES = {
    "fails": {"failed": "ValueError: no"},
    "is missing": {"missing": "No module named 'torch'"},
    "falls back": BUILT | {"fallbacks": ["there is no cuDNN"]},
    "drifts": {"losses": [1.0] * 9 + [1.01]},
    "is NaN": {"losses": [float("nan")] * 10},
}


def hang(folder):
    helper = subprocess.Popen(["sleep", "60"])
    with (folder / "pids").open("a") as pids:
        print(os.getpid(), helper.pid, file=pids)
    time.sleep(60)


def serve(folder, script, framework, device):
    for line in sys.stdin:
        if line.strip():
            name = f"{framework}/{line.strip()}"
            act = script.get(name, script.get(framework))
            with (folder / "log").open("a") as log:
                print(name, file=log)
            reply = REPLIES.get(act, BUILT)
        else:
            reply = {"round": 0.001 if framework == "headrace" else 0.003}
        if act == "hangs" or (act == "hangs when timed" and "round" in reply):
            hang(folder)
        if act == "crashes":
            print("an illegal access", file=sys.stderr, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        print(json.dumps(reply), flush=True)


def main(folder, module, *arguments):
    script = json.loads((folder / "script.json").read_text())
    if module == "bench.machine":
        print(json.dumps({"card": script.get("card", "a fake")}))
    elif module == "headrace":
        print("ok   settings: sessions run on cuda:0", flush=True)
        if script.get("checks") == "hangs":
            hang(folder)
    else:
        serve(folder, script, *arguments)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
