# POI_POSTGRES_PASSWORD=... POI_DATA=/folder/of/your/files docker compose --file deploy/compose.yaml up --build
name: poi-dagster

x-poi: &poi
  image: poi-dagster
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  environment:
    POI_POSTGRES_HOST: postgres
    POI_POSTGRES_PORT: 5432
    POI_POSTGRES_PASSWORD: &password ${POI_POSTGRES_PASSWORD:?choose one and export it}
    POI_CHROMA_URL: http://chroma:8000
    # Passed on from your shell, where they are set.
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
  code: *poi

  webserver:
    <<: *poi
    command: python -m poi_dagster.orchestration.webserver --host 0.0.0.0 --port 3000 --workspace /dagster/workspace.yaml
    ports:
      # The UI has no login.
      - 127.0.0.1:3000:3000

  daemon:
    <<: *poi
    command: dagster-daemon run --workspace /dagster/workspace.yaml

volumes:
  poi:
  dagster:
  postgres:
  chroma:
