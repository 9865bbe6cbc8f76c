"""Makes dm_control render on the GPU that JAX computes on."""

import os

DEVICE_VARIABLE = "MUJOCO_EGL_DEVICE_ID"


def select_device() -> None:
    """Sets MUJOCO_EGL_DEVICE_ID unless the user has. dm_control reads it on import."""
    if os.environ.get("MUJOCO_GL") != "egl" or DEVICE_VARIABLE in os.environ:
        return
    from mujoco.egl import egl_ext
    from OpenGL.error import Error

    cuda_ids: list[int | None] = []
    for device in egl_ext.eglQueryDevicesEXT():
        try:
            cuda_ids.append(egl_ext.eglQueryDeviceAttribEXT(device, egl_ext.EGL_CUDA_DEVICE_NV))
        except (Error, AttributeError, ImportError, TypeError):  # Not a visible NVIDIA device.
            cuda_ids.append(None)
    index = find_device_index(cuda_ids, os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    if index is not None:
        os.environ[DEVICE_VARIABLE] = str(index)


def find_device_index(cuda_ids: list[int | None], cuda_visible_devices: str) -> int | None:
    """Returns the EGL index of the first visible GPU, given each EGL device's CUDA ID.

    EGL and CUDA order devices differently. Depending on the driver, `cuda_ids` count either all
    GPUs or only the visible ones.
    """
    visible = [entry.strip() for entry in cuda_visible_devices.split(",")]
    counts_all = all(entry.isdigit() and int(entry) in cuda_ids for entry in visible)
    cuda_id = int(visible[0]) if counts_all else 0
    return cuda_ids.index(cuda_id) if cuda_id in cuda_ids else None
