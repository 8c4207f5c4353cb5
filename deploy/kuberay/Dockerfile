# From the repository's root: docker build --file deploy/kuberay/Dockerfile --tag symtrail:ray .
FROM python:3.11-slim
# KubeRay's probes need wget, and the agent that comes with ray[default].
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -r /var/lib/apt/lists
WORKDIR /src
COPY pyproject.toml README.md ./
COPY client client
COPY server server
RUN pip install --quiet --no-cache-dir ".[ray]" "ray[default]"
RUN useradd --uid 10001 --create-home symtrail
USER 10001
ENV RAY_USAGE_STATS_ENABLED=0
