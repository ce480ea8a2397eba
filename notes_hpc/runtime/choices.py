"""The names that the command line offers, apart from the code behind them so that help stays quick."""

from typing import Literal

ExecutorName = Literal["auto", "serial", "ray", "mpi"]
Grain = Literal["auto", "population", "run"]
