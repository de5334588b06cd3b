"""The environment variables of a worker process."""

from offbench.support.cores import ONE_THREAD
from offbench.support.resources import IMPORT_PATH

# A worker imports what this process does, whatever other copy of offbench is installed.
WORKER_VARIABLES = ONE_THREAD | {"PYTHONPATH": IMPORT_PATH}
