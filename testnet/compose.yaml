# A testnet of any size. In this directory:
#
#   CGO_ENABLED=0 GOOS=linux go build -o peergrid ../cmd/peergrid
#   docker compose up -d --scale worker=8
#   docker compose exec founder peergrid nodes
#   docker compose down --volumes
#
# The founder leaves an invite in the shared volume, and each worker waits for it.
# BASE_IMAGE=python:3-slim docker compose up --build ... gives tasks a shell and Python.
name: peergrid-testnet

services:
  founder:
    build:
      context: .
      args: {BASE: "${BASE_IMAGE:-scratch}"}
    image: peergrid-testnet
    pull_policy: never
    hostname: founder
    command: [testnet, node, --founder, --cpus=0]
    cpus: 1
    volumes: [state:/testnet]

  worker:
    image: peergrid-testnet
    pull_policy: never
    depends_on: [founder]
    command: [testnet, node, --cpus=1, --memory=512M]
    cpus: 1
    volumes: [state:/testnet]

networks:
  default: {internal: true}

volumes:
  state:
