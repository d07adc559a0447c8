FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked --package headwater-cli

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/headwater /usr/local/bin/
RUN useradd --create-home --uid 1000 headwater && install --directory --owner headwater /project
USER headwater
WORKDIR /project
EXPOSE 4350
ENTRYPOINT ["headwater"]
CMD ["serve", "--listen", "0.0.0.0:4350"]
