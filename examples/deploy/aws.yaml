# Run `ray up examples/deploy/aws.yaml` in the project's top folder to start a head on AWS. Workers
# are added when jobs wait, and removed when they are idle.
# This file passes Ray's validation, but has not been tried on AWS.
cluster_name: rota
max_workers: 20
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config: {InstanceType: m5.large}
  cpu:
    max_workers: 16
    resources: {CPU: 16}
    node_config: {InstanceType: m5.4xlarge}
  gpu:
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config: {InstanceType: g5.xlarge}

file_mounts:
  ~/rota: .
rsync_exclude: [.git, .venv]
rsync_filter: [.gitignore]
cluster_synced_files: [~/.rota-token]

setup_commands:
  - ~/rota/scripts/setup && ~/rota/.venv/bin/python -m pip install boto3
head_setup_commands: []
head_start_ray_commands:
  - ~/rota/scripts/start-head --submit-only --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/rota/scripts/start-worker $RAY_HEAD_IP
