"""In the place of your solver program: `fin_solver.py THICKNESSES RESULT` gives the heat that a fin sheds."""

import sys
from pathlib import Path

COOLING = 4.0  # for each unit of length and of temperature

thicknesses = [float(line) for line in Path(sys.argv[1]).read_text().split()]
step = 1 / len(thicknesses)
conductance = 0.0  # from a point on the fin to the air, through all that lies beyond it
for thickness in reversed(thicknesses):
    conductance = 1 / (step / thickness + 1 / (conductance + COOLING * step))
Path(sys.argv[2]).write_text(repr(conductance))
