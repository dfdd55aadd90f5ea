# From the project's root: docker build --file deploy/Dockerfile --tag poi-dagster .
# For several GPUs, or for 4-bit weights, add --build-arg EXTRAS=deploy,gpu.
ARG BASE=python:3.11-slim
FROM ${BASE}
ARG EXTRAS=deploy

# DeepSpeed starts the other nodes with pdsh, over SSH.
RUN case "${EXTRAS}" in *gpu*) \
    apt-get update && apt-get install --yes --no-install-recommends pdsh openssh-client && rm -r /var/lib/apt/lists/*;; \
    esac

WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY poi_dagster poi_dagster
RUN pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]" && rm -r /app/*

# PyTorch would compile some CUDA kernels at first use, and this image has no compiler. It then uses its built-in ones.
ENV TORCH_DISABLE_NATIVE_JIT=1

RUN useradd --create-home --uid 1000 poi && install --directory --owner poi /poi /dagster /dagster/storage
COPY deploy/dagster.yaml deploy/workspace.yaml /dagster/
USER poi
ENV POI_HOME=/poi DAGSTER_HOME=/dagster HF_HOME=/poi/cache/huggingface NUMBA_CACHE_DIR=/poi/cache/numba
CMD ["dagster", "code-server", "start", "--host", "0.0.0.0", "--port", "4000", "--module-name", "poi_dagster.definitions"]
