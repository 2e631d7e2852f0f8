# From the repository root:
#   docker build -f packaging/docker/Dockerfile -t leveret .
# It runs only under a seccomp profile that allows io_uring; see docs/install.md.

FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && install --strip target/release/leveret /leveret

FROM debian:trixie-slim
RUN groupadd --gid 10001 leveret \
    && useradd --uid 10001 --gid leveret --home-dir /var/lib/leveret --shell /usr/sbin/nologin leveret \
    && install -d -m 0700 -o leveret -g leveret /var/lib/leveret
COPY --from=build /leveret /usr/local/bin/leveret
ENV LEVERET_DATA_DIR=/var/lib/leveret \
    LEVERET_AMQP_LISTEN=0.0.0.0:5672 \
    LEVERET_HTTP_LISTEN=0.0.0.0:15672
USER 10001:10001
VOLUME /var/lib/leveret
EXPOSE 5672 15672
HEALTHCHECK CMD ["leveret", "ctl", "ping", "--quiet"]
ENTRYPOINT ["leveret"]
CMD ["serve"]
