# The image of every pod of rayjob.yaml. In the checkout: docker build -f launchers/kuberay/Dockerfile -t IMAGE .
# torch's wheels bring CUDA with them, and the node supplies the driver.
FROM python:3.11-slim-bookworm

# KubeRay's health checks may call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY . /opt/auricle
RUN pip install --no-cache-dir /opt/auricle

# A head asks the clouds' metadata services where it runs, unless it finds this file in HOME.
RUN useradd --create-home --uid 1000 auricle && echo '{}' > /home/auricle/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/auricle
RUN ln -s /opt/auricle/jobs jobs

ENV HOME=/home/auricle RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=""
# How NVIDIA's container runtime, and GKE, hand over the driver.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
