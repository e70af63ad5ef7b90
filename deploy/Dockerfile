# Build from the repository's root:
#   docker build -f deploy/Dockerfile --target coordinator -t fedfraud-coordinator .
#   docker build -f deploy/Dockerfile --target site -t fedfraud-site .
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3 ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/*

FROM python AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
RUN python3 -m venv /opt/fedfraud
WORKDIR /source
COPY constraints.txt .
# PyTorch's own index has the CPU build, which is some gigabytes smaller than the default.
ARG TORCH_SOURCE="--index-url https://download.pytorch.org/whl/cpu"
RUN /opt/fedfraud/bin/pip install --no-cache-dir --no-deps --constraint constraints.txt ${TORCH_SOURCE} torch
COPY . .
RUN /opt/fedfraud/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python AS runtime
COPY --from=build /opt/fedfraud /opt/fedfraud
# A new named volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --home-dir /state --no-create-home fedfraud \
    && install -d -o fedfraud -g fedfraud -m 0700 /state /data /banks/north /banks/harbour /banks/summit /coordinator
ENV PATH=/opt/fedfraud/bin:$PATH NUMBA_CACHE_DIR=/state/cache PYTHONUNBUFFERED=1
USER 10001
WORKDIR /state
ENTRYPOINT ["fedfraud"]

FROM runtime AS coordinator
EXPOSE 9443
HEALTHCHECK --interval=15s --start-period=60s CMD ["fedfraud", "server", "health", "/state/coordinator", "--process"]
CMD ["server", "run", "/state/coordinator"]

FROM runtime AS site
HEALTHCHECK --interval=15s --start-period=60s CMD ["fedfraud", "client", "health", "/state/site"]
CMD ["client", "run", "/state/site"]
