"""Write the survey of the first GPU to a file. It needs PyTorch for CUDA, and CuPy."""

import argparse
import sys
from collections import defaultdict

import torch

from weftcore.golden.spec.eager.cublas import Summation
from weftcore.reports.exit_status import FALLS_SHORT
from weftcore.studies.cluster.workers import open_workers
from weftcore.studies.cublas_survey import shapes
from weftcore.studies.cublas_survey.table import table_text
from weftcore.studies.cublas_survey.trials import summations
from weftcore.whole_files import write_whole

_ALIGNED_TASKS, _TASK = 24, 250


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="such as golden/spec/eager/cublas.toml")
    parser.add_argument("--jobs", type=int, default=4, help="processes that share the GPU")
    arguments = parser.parse_args()

    families, aligned = list(shapes.families()), list(shapes.aligned(_ALIGNED_TASKS * _TASK))
    tasks = [gemms for _, gemms in families]
    tasks += [aligned[start : start + _TASK] for start in range(0, len(aligned), _TASK)]
    with open_workers(None, arguments.jobs) as workers:
        results = dict(workers.results(summations, None, tasks))

    found = defaultdict(dict)
    for number, (family, gemms) in enumerate(families):
        found[gemms[0].dtype][family] = dict(
            zip((x.m for x in gemms), results[number], strict=True)
        )
    software = f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}"
    write_whole(arguments.file, table_text(torch.cuda.get_device_name(), software, found).encode())

    flat = [summation for number in range(len(tasks)) for summation in results[number]]
    listed, sampled = flat[: -len(aligned)], zip(aligned, flat[-len(aligned) :], strict=True)
    wrong = [(gemm, summation) for gemm, summation in sampled if summation != Summation()]
    print(f"{len(listed):,} listed shapes, of which {listed.count(None):,} have no rule")
    print(f"{len(aligned):,} aligned shapes, of which {len(wrong):,} are not one chain")
    for gemm, summation in wrong:
        print(f"  {gemm!r}: {summation}")
    return FALLS_SHORT if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
