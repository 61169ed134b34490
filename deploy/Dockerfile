# From the root of a clone: docker build -f deploy/Dockerfile -t unspool .
FROM rust:1.94-bookworm AS build
WORKDIR /source
COPY . .
RUN scripts/build-static "$(uname -m)" build -p unspool --bin unspool \
    && strip -o /unspool "target/$(uname -m)-unknown-linux-gnu/release/unspool"

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /unspool /unspool
ENTRYPOINT ["/unspool"]
