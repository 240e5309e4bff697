"""The GPUs that this process may use. As a program, it exits with 1 if there is none."""

import ctypes
import os
import sys

from bench.contestants import ROOT

CUDA_LOCKSTEP = ROOT / "build-cuda" / "lockstep"


def visible_cards() -> list[str]:
    """Their names. It asks the driver, since nvidia-smi ignores CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) != 0 or driver.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return []
    names = []
    for index in range(count.value):
        device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode())
    return names


def reason_to_skip(gpus: int) -> str | None:
    """Why work for the CUDA build on so many GPUs cannot be done here."""
    if os.environ.get("LOCKSTEP_PRESET") != "cuda":
        return "needs the CUDA build; add --cuda" + (" on a machine with a GPU" if gpus else "")
    if gpus > (seen := len(visible_cards())):
        return f"needs {gpus} GPU{'s' if gpus > 1 else ''}, and this process sees {seen}"
    return None


if __name__ == "__main__":
    sys.exit(0 if visible_cards() else 1)
