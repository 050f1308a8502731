# Cofferdam's default image. It has no BuildKit syntax, so that every builder accepts it.
FROM docker.io/library/debian:bookworm-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends bash ca-certificates curl git git-lfs jq ripgrep \
    && rm -rf /var/lib/apt/lists/*
