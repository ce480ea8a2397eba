"""The solver for large grids: multigrid-preconditioned CG in PETSc, on any number of ranks."""
