"""Every CPU benchmark, in about four minutes. Run nothing else meanwhile."""

import control
import hop
import images
import mvm_kernel
import mvm_loop
from harness import private_folder

if __name__ == "__main__":
    for benchmark in (hop, mvm_kernel, mvm_loop, images, control):
        with private_folder():
            benchmark.main()
