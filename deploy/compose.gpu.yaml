# Gives the runs this machine's GPUs: docker compose --file deploy/compose.yaml --file deploy/compose.gpu.yaml up --build
services:
  code:
    build:
      args:
        EXTRAS: deploy,gpu
    # The ranks talk through shared and pinned memory, of which a container gets 64 MB and next to none.
    shm_size: 16gb
    ulimits:
      memlock: -1
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
