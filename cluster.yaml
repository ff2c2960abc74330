# Run `ray up cluster.yaml` in this folder to start Ray and rota on machines that you already have.
# First fill in their addresses and your user name. Each machine needs ssh, rsync and Python 3.11
# or later.
cluster_name: rota

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ada
  ssh_private_key: ~/.ssh/id_ed25519  # Ray copies it to the head, which starts the workers.

min_workers: 2
max_workers: 2

file_mounts:
  ~/rota: .
rsync_exclude: [.git, .venv]
rsync_filter: [.gitignore]
cluster_synced_files: [~/.rota-token]

setup_commands:
  - ~/rota/scripts/setup
head_start_ray_commands:
  # Version 2 of the autoscaler would count the head as one of these workers.
  - RAY_enable_autoscaler_v2=0 ~/rota/scripts/start-head --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/rota/scripts/start-worker $RAY_HEAD_IP
