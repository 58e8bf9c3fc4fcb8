# The official postgres image, with pg_clone installed and preloaded. CI does not build this file.
#
#   docker build --build-arg PG_MAJOR=18 --tag pg_clone .
#
# Clones share blocks only if the data directory's volume can; see docs/operations.md.
ARG PG_MAJOR=18

FROM rust:1.95-slim-bookworm AS rust

FROM postgres:${PG_MAJOR}-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends \
    ca-certificates clang gcc libc6-dev libclang-dev pkg-config "postgresql-server-dev-$PG_MAJOR"
ENV RUSTUP_HOME=/usr/local/rustup CARGO_HOME=/usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY . /pg_clone
RUN /pg_clone/scripts/install --pg-config "/usr/lib/postgresql/$PG_MAJOR/bin/pg_config" --destdir /installed

FROM postgres:${PG_MAJOR}-bookworm
COPY --from=build /installed/usr /usr
CMD ["postgres", "-c", "shared_preload_libraries=pg_clone"]
