#!/bin/bash
# A sweep on MPI: one rank drives and the rest work.
#   ./pixiw run sbatch slurm/mpi.sbatch jobs/gratings.toml out/gratings [OPTION]...
#SBATCH --ntasks=32
#SBATCH --mem-per-cpu=1G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
exec notes-hpc supervise -- mpiexec notes-hpc run "$1" --out "$2" --executor mpi "${@:3}"
