#!/bin/sh
# Installs the real servers and the browser that tests run against, as far as this machine allows.
# A test whose program is missing is skipped, with that reason.
set -eu
cd "$(dirname "$0")/.."

if [ ! -e .tools/installed ] && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/.tools" --override-channels --channel conda-forge \
        docker-compose llama.cpp postgresql seaweedfs
    touch .tools/installed
fi
if ! command -v chromium >/dev/null && command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
    apt-get update -qq
    apt-get install --yes -qq --no-install-recommends chromium >/dev/null
fi
