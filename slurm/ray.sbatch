#!/bin/bash
# A sweep on a private Ray cluster that spans the allocation.
#   ./pixiw run sbatch slurm/ray.sbatch jobs/beam-seeds.toml out/beams [OPTION]...
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
exec notes-hpc supervise -- notes-hpc run "$1" --out "$2" --executor ray "${@:3}"
