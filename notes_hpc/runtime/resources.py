"""The cores and memory that this process may really use."""

import math
import os
import re

from notes_hpc.decoders.deeponet import KEPT_BASIS_BYTES
from notes_hpc.job.runs import Case, Dataset, ModelRecipe
from notes_hpc.numerics.memory import control_group_limits, require_memory

PROCESS_BYTES = 600 * 2**20  # Python with its libraries, and the final checks of a run
_BASIS_BYTES_PER_CELL = 512  # 128 functions in single precision
_REFINED_VECTORS = 30
_KEPT_PIXEL_VECTORS, _PIXEL_VECTORS_PER_CANDIDATE = 100, 8  # roughly, in a method without a decoder
_TORCH_BYTES, _CUDA_BYTES = 300 * 2**20, 3 * 2**30
_COPIES_WITH_VARIANTS, _LEAST_TRAINING_DESIGNS = 3, 512  # recipes add variants of each design


def allocated_cpus() -> list[int]:
    """List the CPUs on each node of this Slurm job, which are given as "4(x2),3". Outside one it is empty."""
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return [int(cpus) for cpus, nodes in counts for _ in range(int(nodes or 1))]


def local_cpus() -> int:
    """Count the CPUs that this process may use, within its affinity, Slurm job and control groups."""
    limits = [math.ceil(quota / period) for quota, period in control_group_limits("", "cpu.max")]
    usable = len(os.sched_getaffinity(0))
    return min(usable, int(os.environ.get("SLURM_CPUS_ON_NODE", usable)), *limits)


def memory_bytes_per_rank(case: Case) -> int:
    """Forecast the peak memory of each process that works on a run of this case."""
    cells, ranks = math.prod(case.problem.shape), case.cost.ranks
    basis_bytes = _BASIS_BYTES_PER_CELL * cells if case.model else 0
    whole_bytes, part_bytes = (min(basis_bytes // parts, KEPT_BASIS_BYTES) for parts in (1, ranks))
    if case.search.method == "notes-plus":  # the process that searches decodes and refines the whole grid
        searching_bytes = 8 * cells * _REFINED_VECTORS + (whole_bytes if ranks > 1 else 0)
    elif case.model:
        searching_bytes = 0
    else:
        searching_bytes = (
            8 * cells * (_KEPT_PIXEL_VECTORS + _PIXEL_VECTORS_PER_CANDIDATE * case.search.population)
        )
    solving_bytes = case.cost.memory_bytes // ranks + part_bytes
    # Where ranks share the solves, the driver searches and solves nothing.
    return PROCESS_BYTES + (max if ranks > 1 else sum)((searching_bytes, solving_bytes))


def _designs_and_cells(dataset: Dataset, design_shape: tuple[int, ...]) -> tuple[int, int]:
    if dataset.round:
        count, cells = _designs_and_cells(dataset.round.model.dataset, design_shape)
        return count + len(dataset.round.searches), cells
    shapes = [(series.batches, *series.batch_shape(design_shape)) for series in dataset.series]
    return sum(shape[0] * shape[1] for shape in shapes), math.prod(shapes[0][2:])


def dataset_memory_bytes(dataset: Dataset, design_shape: tuple[int, ...]) -> int:
    """Forecast the peak memory of the driver as it joins a dataset's batches, in several copies."""
    return PROCESS_BYTES + 24 * math.prod(_designs_and_cells(dataset, design_shape))


def training_memory_bytes(model: ModelRecipe, design_shape: tuple[int, ...], *, has_gpu: bool) -> int:
    """Forecast the peak memory of the process that trains a decoder, apart from a GPU's own."""
    training, (count, cells) = model.training, _designs_and_cells(model.dataset, design_shape)
    targets = max(_COPIES_WITH_VARIANTS * count, _LEAST_TRAINING_DESIGNS)
    # The designs as read, aligned and split; the targets in single and double precision; their covariance.
    data_bytes = 12 * (count + targets) * cells + 16 * min(targets, cells) ** 2
    grid_bytes = cells * (
        32 * training.fourier_features + 24 * training.latent_size + 4 * training.basis_size
    )
    widths = [*training.branch_widths, *training.trunk_widths, training.basis_size]
    rows = training.designs_per_step + min(cells, training.cells_per_step)
    network_bytes = 32 * (sum(widths) * (max(widths) + rows) + training.designs_per_step * rows)
    uses_cuda = training.device == "cuda" or (has_gpu and training.device == "auto")
    library_bytes = PROCESS_BYTES + _TORCH_BYTES + (_CUDA_BYTES if uses_cuda else 0)
    return library_bytes + data_bytes + grid_bytes + network_bytes


def require_memory_for(case: Case, node_bytes: float | None = None) -> None:
    """Raise an InputError if a run of this case cannot fit here, or on a node of `node_bytes`."""
    grid = " x ".join(map(str, case.problem.shape[::-1]))
    require_memory(memory_bytes_per_rank(case), f"a grid of {grid}", node_bytes=node_bytes)
