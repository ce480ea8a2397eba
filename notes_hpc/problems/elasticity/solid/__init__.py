"""The solver for solids: CG with a multigrid preconditioner, and no matrix on the finest grid."""
