# The service. docs/service.md says how to run it: bubblewrap needs three --security-opt flags.
# BASE is any Debian 13 or Ubuntu 24.04 image, such as nvidia/cuda:12.8.1-base-ubuntu24.04.
ARG BASE=python:3.12-slim-trixie

FROM ${BASE} AS system
# torch.compile builds its kernels with g++, against Python's headers.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates g++ git tini \
        $(python3 -c "import ensurepip" 2>/dev/null || echo python3 python3-dev python3-venv) \
    && rm -rf /var/lib/apt/lists/*

FROM system AS build
# Where torch comes from. pip's own index has the CUDA build; PyTorch's CPU index saves gigabytes.
ARG TORCH_INDEX=
ARG TORCH=torch
# What else jobs may import.
ARG JOB_PACKAGES=numpy
RUN python3 -m venv /opt/autofix \
    && /opt/autofix/bin/pip install --no-cache-dir ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} $TORCH
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
COPY service /source/service
RUN /opt/autofix/bin/pip install --no-cache-dir "/source[service]" $JOB_PACKAGES

FROM system
RUN useradd --uid 10001 --create-home autofix && install -d -o autofix -m 700 /data
COPY --from=build /opt/autofix /opt/autofix
ENV PATH=/opt/autofix/bin:$PATH AUTOFIX_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import http.client as h, sys; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
# tini collects the processes that a stopped sandbox leaves to process 1.
ENTRYPOINT ["tini", "--", "autofix-service"]
CMD ["serve", "--host", "0.0.0.0"]
