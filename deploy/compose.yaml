# POI_POSTGRES_PASSWORD=... POI_API_KEY=... POI_DATA=/folder/of/your/files docker compose --file deploy/compose.yaml up --build
name: poi-dagster

x-poi: &poi
  image: poi-dagster
  # The service `code` builds it, and no registry has it.
  pull_policy: never
  restart: unless-stopped
  environment: &environment
    POI_POSTGRES_HOST: postgres
    POI_POSTGRES_PORT: 5432
    POI_POSTGRES_PASSWORD: &password ${POI_POSTGRES_PASSWORD:?choose one and export it}
    POI_CHECKINS_URL: postgresql://poi@postgres/postgres
    POI_CHROMA_URL: http://chroma:8000
    # Passed on from your shell, where they are set.
    POI_DATASETS:
    POI_ARTIFACT_URL:
    POI_LLM_API_KEY:
    AWS_ENDPOINT_URL:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    HF_TOKEN:
  volumes:
    - poi:/poi
    - dagster:/dagster/storage
    - ${POI_DATA:-./data}:/data:ro
  depends_on:
    postgres:
      condition: service_healthy

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: poi
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, poi]
      interval: 5s

  chroma:
    image: chromadb/chroma:1.5.9
    restart: unless-stopped
    volumes:
      - chroma:/data

  # Runs execute here.
  code:
    <<: *poi
    # Only one service may build: several that write one image at once fail with "already exists".
    build:
      context: ..
      dockerfile: deploy/Dockerfile

  webserver:
    <<: *poi
    command: dagster-webserver --host 0.0.0.0 --port 3000 --workspace /dagster/workspace.yaml
    ports:
      # The UI has no login.
      - 127.0.0.1:3000:3000

  daemon:
    <<: *poi
    command: dagster-daemon run --workspace /dagster/workspace.yaml

  serve:
    <<: *poi
    # Without POI_API_KEY it refuses to start. The other services run all the same.
    command: poi serve --host 0.0.0.0
    environment:
      <<: *environment
      POI_API_KEY:
    ports:
      # It speaks plain HTTP. Put a proxy with TLS in front of it before you open it to other machines.
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
      start_period: 2m

volumes:
  poi:
  dagster:
  postgres:
  chroma:
