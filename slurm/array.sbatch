#!/bin/bash
# A sweep as independent one-core tasks that share a store. Keep the indices consecutive.
#   ./pixiw run sbatch slurm/array.sbatch jobs/gratings.toml out/gratings [OPTION]...
#SBATCH --array=0-15
#SBATCH --mem-per-cpu=1G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
exec notes-hpc supervise -- \
  notes-hpc run "$1" --out "$2" --executor serial \
  --share "$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))/$SLURM_ARRAY_TASK_COUNT" "${@:3}"
