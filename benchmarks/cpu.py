"""Every CPU speed benchmark but tui.py and ranks.py. Run nothing else meanwhile."""

import closed_loop
import control
import hop
import images
import linalg
import mirror
import mvm_kernel
import mvm_loop
import pipeline
import scaling
import sweep
from harness import private_folder

if __name__ == "__main__":
    for benchmark in (
        hop,
        mirror,
        mvm_kernel,
        mvm_loop,
        images,
        sweep,
        scaling,
        pipeline,
        closed_loop,
        linalg,
        control,
    ):
        with private_folder():
            benchmark.main()
