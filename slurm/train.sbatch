#!/bin/bash
# A dataset on the cores of one node, then its decoder. Add --gpus=1 where torch has CUDA.
#   ./pixiw run sbatch slurm/train.sbatch jobs/decoders/mbb.toml out/decoder [OPTION]...
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
exec notes-hpc supervise -- notes-hpc train "$1" --out "$2" "${@:3}"
