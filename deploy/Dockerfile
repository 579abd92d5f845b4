# From the root of the checkout:
#
#   docker build -f deploy/Dockerfile -t seawall .
#   docker run -p 6479:6479 -p 6480:6480 -e SEAWALL_PASSWORD -v "$PWD/seawall.toml:/etc/seawall/seawall.toml:ro" seawall
#
# To be reached from outside its container, the config needs listen = "0.0.0.0:6479", http = "0.0.0.0:6480"
# and password = "${SEAWALL_PASSWORD}".
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin seawall

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/seawall /usr/local/bin/
USER 65534:65534
EXPOSE 6479 6480
ENTRYPOINT ["seawall"]
CMD ["serve", "/etc/seawall/seawall.toml"]
