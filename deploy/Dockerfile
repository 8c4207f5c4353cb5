# From the repository's root: docker build --file deploy/Dockerfile --tag symtrail .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY client client
COPY server server
RUN python -m venv /opt/symtrail && /opt/symtrail/bin/pip install --quiet --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/symtrail /opt/symtrail
RUN install -d -o 10001 -g 10001 /data
USER 10001:10001
# These addresses are not loopback, so the server starts only with TLS and a token or client
# certificates, or with --insecure.
ENV SYMTRAIL_SERVE_LISTEN=0.0.0.0:50051
ENV SYMTRAIL_SERVE_METRICS_LISTEN=0.0.0.0:9464
ENV SYMTRAIL_SERVE_DATA_DIR=/data
# Kernels are compiled for the CPU that they run on, so this happens at the first start.
ENV NUMBA_CACHE_DIR=/tmp/numba
VOLUME /data
EXPOSE 50051 9464
ENTRYPOINT ["/opt/symtrail/bin/symtrail"]
CMD ["serve"]
