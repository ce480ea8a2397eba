"""Print the solvers' tables beside their peers, and then the table of features. Use a quiet machine."""

import subprocess
import sys
from pathlib import Path

for script in ("grating_solver", "beam_direct", "beam_paths", "solid_solver", "features"):
    print(f"\n{script}.py\n", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{script}.py")], check=True)
