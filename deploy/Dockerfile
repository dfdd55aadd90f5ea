# From the project's root: docker build --file deploy/Dockerfile --tag poi-dagster .
# For GPUs, add --build-arg EXTRAS=deploy,gpu.
ARG BASE=python:3.11-slim
FROM ${BASE}
ARG EXTRAS=deploy
# PyPI's PyTorch is built for CUDA 13, which needs driver 580. This one needs 525. A Blackwell card needs cu130.
ARG TORCH=cu126

# FlexAttention needs a compiler. DeepSpeed starts the other nodes with pdsh, over SSH.
RUN case "${EXTRAS}" in *gpu*) \
    apt-get update && apt-get install --yes --no-install-recommends g++ pdsh openssh-client openssh-server \
    && rm -r /var/lib/apt/lists/* /etc/ssh/ssh_host_*;; \
    esac
COPY deploy/ssh_config deploy/sshd_config /etc/ssh/

WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY poi_dagster poi_dagster
RUN pip install --no-cache-dir --constraint constraints.txt \
    --extra-index-url "https://download.pytorch.org/whl/${TORCH}" ".[${EXTRAS}]" && rm -r /app/*

# PyTorch would compile some CUDA kernels at first use, and the image may have no compiler. It then uses its built-in ones.
ENV TORCH_DISABLE_NATIVE_JIT=1
# GKE mounts the driver's libraries here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# No password fits `*`. With the usual `!`, sshd would refuse the user's key too.
RUN useradd --create-home --uid 1000 --password '*' poi && install --directory --owner poi /poi /dagster /dagster/storage
COPY deploy/dagster.yaml deploy/workspace.yaml /dagster/
USER poi
ENV POI_HOME=/poi DAGSTER_HOME=/dagster HF_HOME=/poi/cache/huggingface NUMBA_CACHE_DIR=/poi/cache/numba
CMD ["dagster", "code-server", "start", "--host", "0.0.0.0", "--port", "4000", "--module-name", "poi_dagster.definitions"]
