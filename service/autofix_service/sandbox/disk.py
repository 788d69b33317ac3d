"""Notice, inside the sandbox, that a folder has filled up. What fails next rarely says so."""

import shutil
import threading
import time

from autofix_service.settings import describe_size

#: The folders that a job can write to. Each has a size of its own.
WRITABLE = ("/job", "/tmp", "/dev/shm")
#: A failed run may be gone again within 20 ms.
_LOOK_SECONDS = 0.003


class DiskWatch:
    """It looks all the time, as the engine removes a run's files as soon as the run has failed."""

    def __init__(self) -> None:
        self._complaint = ""
        threading.Thread(target=self._watch, daemon=True).start()

    def complaint(self) -> str:
        """What to tell the job's owner if a folder is full or has been, and otherwise ""."""
        for folder in WRITABLE:
            usage = shutil.disk_usage(folder)
            if usage.free == 0:
                self._complaint = (
                    f"The job's disk is full: {folder} holds {describe_size(usage.total)} at most "
                    "(AUTOFIX_JOB_DISK_BYTES). What the script writes in a trial run counts too."
                )
        return self._complaint

    def _watch(self) -> None:
        while not self.complaint():
            time.sleep(_LOOK_SECONDS)
