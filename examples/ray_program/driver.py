"""An ordinary Ray program, which keeps every CPU of its cluster busy for the given seconds."""

import socket
import sys
import time

import ray

ray.init()


@ray.remote(num_cpus=1)
class Worker:
    def work(self, seconds):
        until = time.process_time() + seconds
        while time.process_time() < until:
            pass
        return socket.gethostname()


cpus = int(ray.cluster_resources()["CPU"])
print(f"the cluster has {cpus} CPUs")
workers = [Worker.remote() for _ in range(cpus)]
print("they are on", *sorted(ray.get([each.work.remote(float(sys.argv[1])) for each in workers])))
