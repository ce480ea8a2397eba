#!/bin/bash
# Every experiment on the cores of one node, requeued until it is done. Add --gpus=1 where torch has CUDA.
#   ./pixiw run sbatch jobs/paper/all.sbatch [JOB]... [--out DIR] [--reduced] [--beam-steps N]
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=08:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
exec notes-hpc supervise -- python jobs/paper/run.py --executor ray "$@"
