"""Runs /bin/true tasks on TaskVine or Dask, with their output kept.

Each line of stdin is an order: "tasks N", or "process" for one task from a new Dask client.
The answer is the seconds that it took.
"""

import subprocess
import sys
import time
from collections.abc import Callable

DASK = "tcp://127.0.0.1:8786"
NEW_CLIENT = f"""
import subprocess, distributed
with distributed.Client("{DASK}") as client:
    client.submit(subprocess.run, ["/bin/true"], capture_output=True, check=True, pure=False).result()
"""


def start(command: str) -> None:
    subprocess.Popen(command.split(), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def taskvine() -> Callable[[int], None]:
    from ndcctools import taskvine as vine

    manager = vine.Manager(9123)
    for port in (9200, 9201):
        start(f"vine_worker --cores 1 --transfer-port {port} 127.0.0.1 9123")
    while manager.stats.workers_connected < 2:
        manager.wait(1)

    def run(count: int) -> None:
        for i in range(count):
            manager.submit(vine.Task(f"/bin/true {i}"))
        while not manager.empty():
            task = manager.wait(5)
            if task and not task.successful():
                sys.exit(f"a TaskVine task failed: {task.result}")

    return run


def dask() -> Callable[[int], None]:
    import distributed

    start("dask scheduler --host 127.0.0.1 --no-dashboard")
    for _ in range(2):
        start(f"dask worker {DASK} --nthreads 1 --no-dashboard")
    client = distributed.Client(DASK, timeout=120)
    client.wait_for_workers(2)

    def run(count: int) -> None:
        commands = [["/bin/true", str(i)] for i in range(count)]
        client.gather(client.map(subprocess.run, commands, capture_output=True, check=True, pure=False))

    return run


run = {"TaskVine": taskvine, "Dask": dask}[sys.argv[1]]()
for order in sys.stdin:
    began = time.perf_counter()
    match order.split():
        case ["tasks", count]:
            run(int(count))
        case ["process"]:
            subprocess.run([sys.executable, "-c", NEW_CLIENT], check=True)
    print(time.perf_counter() - began, flush=True)
