"""In an install without extras, the core works, and all else says how to get what it needs."""

import subprocess
import sys
from pathlib import Path

import fastdp

assert Path(sys.prefix) in Path(fastdp.__file__).parents
mdp = fastdp.problems.grid_world(4)
mdp.save("model.npz")
solution = fastdp.solve(fastdp.load("model.npz"))
for name in "table.csv", "table.xlsx":
    Path(name).write_text("state,action,next_state,probability,reward\n0,0,0,1,1\n")

for extra, call in [
    ("files", lambda: fastdp.load("table.csv")),
    ("files", lambda: fastdp.load("table.xlsx")),
    ("gpu", lambda: fastdp.solve(mdp, device="cuda")),
    ("gymnasium", lambda: fastdp.to_gymnasium(mdp)),
    ("pandas", solution.to_frame),
    ("plot", lambda: fastdp.plot.heat_map(solution)),
]:
    try:
        call()
    except (ImportError, fastdp.DeviceError) as error:
        assert f".[{extra}]" in str(error), error
    else:
        sys.exit(f"the extra {extra} was not missed")

for extra, command in ("files", ["solve", "table.csv", "--discount", "0.9"]), ("plot", ["experiment", "discount"]):
    result = subprocess.run([sys.executable, "-m", "fastdp", *command], capture_output=True, text=True)
    assert result.returncode == 2 and f".[{extra}]" in result.stderr, result.stderr
