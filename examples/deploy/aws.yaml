# Run `ray up examples/deploy/aws.yaml` in the project's top folder to start a head on AWS. Workers
# are added when jobs wait, and removed when they are idle.
#
# First replace FILL-IN below by the id of an image that has Python 3.11 or later and NVIDIA's
# driver. Ids differ by region and date. This prints the one of AWS's own Ubuntu 24.04 for GPUs:
#
#   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text --name \
#     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
#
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
    node_config:
      InstanceType: m5.large
      # Every machine has the same image, because Ray needs the same Python on all. With none,
      # Ray would rent one whose Python is too old.
      ImageId: &image FILL-IN
  cpu:
    max_workers: 16
    resources: {CPU: 16}
    node_config: {InstanceType: m5.4xlarge, ImageId: *image}
  gpu:
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config: {InstanceType: g5.xlarge, ImageId: *image}

file_mounts:
  ~/rota: .
rsync_exclude: [.git, .venv]
rsync_filter: [.gitignore]
cluster_synced_files: [~/.rota-token]

setup_commands:
  # Ubuntu's Python lacks venv. Just after a boot, the system's own setup may still be using apt.
  - cloud-init status --wait; sudo apt-get update
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv
  - ~/rota/scripts/setup && ~/rota/.venv/bin/python -m pip install boto3
head_setup_commands: []
head_start_ray_commands:
  - ~/rota/scripts/start-head --submit-only --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/rota/scripts/start-worker $RAY_HEAD_IP
