# An autoscaling cluster on AWS: a CPU head and spot GPU workers. docs/launchers.md has the steps.
# Run `ray up cluster.yaml` in the checkout, once the roles of launchers/aws/roles.yaml exist.
cluster_name: auricle
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# Auricle reads each type's `resources` and `max_workers` to know what the cluster may add.
head_node_type: head
available_node_types:
  head:
    # The head runs the driver and the trials' small coordinators. Fits go to the workers.
    max_workers: 0
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      IamInstanceProfile: {Name: auricle-head}
      # EC2 resolves this to the region's newest Deep Learning Base GPU image. The wheels need glibc 2.28 and
      # NVIDIA's driver 580, which Ray's default image lacks.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}}
      MetadataOptions: {HttpTokens: required}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: auricle-worker}
      ImageId: *image
      BlockDeviceMappings: *disk
      MetadataOptions: {HttpTokens: required}

# Code alone, by name, since a checkout may also hold recordings and workspaces. `ray up` adds your Ray token.
file_mounts:
  ~/auricle/pyproject.toml: pyproject.toml
  ~/auricle/README.md: README.md
  ~/auricle/platform/auricle: platform/auricle
  ~/auricle/search_spaces: search_spaces
  ~/auricle/jobs: jobs
  ~/auricle/launchers/aws: launchers/aws
rsync_exclude: [__pycache__, .venv, auricle-workspace]

# The head builds Auricle and fixes every version, so that a worker that starts days later installs the same.
cluster_synced_files: [~/auricle/release]
setup_commands: []
head_setup_commands: [bash ~/auricle/launchers/aws/install.sh head]
worker_setup_commands: [bash ~/auricle/launchers/aws/install.sh worker]

# The dashboard listens on the head's loopback only; `ray dashboard cluster.yaml` tunnels to it over SSH.
head_start_ray_commands:
  - source ~/auricle/launchers/aws/environment.sh && ray stop
  - >-
    source ~/auricle/launchers/aws/environment.sh && cd ~/auricle && RAY_AUTH_MODE=token
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - source ~/auricle/launchers/aws/environment.sh && ray stop
  - >-
    source ~/auricle/launchers/aws/environment.sh && cd ~/auricle && RAY_AUTH_MODE=token
    ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
