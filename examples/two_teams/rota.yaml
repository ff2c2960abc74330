# Two teams have each paid for two of the cluster's four GPUs.
shares:
  tree:
    speech:
      guarantee: {gpus: 2}
    vision:
      guarantee: {gpus: 2}
      budget: {gpu_hours: 1000, per: month}
preemption:
  grace: 30s
