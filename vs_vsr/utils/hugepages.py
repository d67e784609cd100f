"""Have torch ask Linux for huge pages for its large tensors, as NumPy does for its arrays.

Without them, the page faults of fresh tensors take two fifths of the time of a 1080p frame. No
result changes. torch reads this setting once, so it is left alone if torch is already in use.
"""

import os
import sys

SETTING = "THP_MEM_ALLOC_ENABLE"


def import_torch() -> None:
    if "torch" in sys.modules or SETTING in os.environ:
        return
    os.environ[SETTING] = "1"
    try:
        import torch

        torch.empty(1)
    finally:
        del os.environ[SETTING]
