#!/bin/bash
# Large grids, each solve shared by the job's problem.ranks: here a driver and four groups of eight.
#   ./pixiw run sbatch slurm/petsc.sbatch jobs/beam-large.toml out/large [OPTION]...
#SBATCH --ntasks=33
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
exec notes-hpc supervise -- mpiexec notes-hpc run "$1" --out "$2" --executor mpi "${@:3}"
