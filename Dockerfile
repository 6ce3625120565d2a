# docker build --build-arg VERSION="$(git describe --tags --always)" --tag quotaledger .
FROM --platform=$BUILDPLATFORM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS="$TARGETOS" GOARCH="$TARGETARCH" \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/quotaledger ./cmd/quotaledger

# Not scratch: the binary links to glibc, through which it can load the embedded ClickHouse.
FROM debian:12-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/quotaledger /usr/local/bin/
RUN install -d -o 65532 -g 65532 -m 0700 /var/lib/quotaledger
USER 65532:65532
WORKDIR /var/lib/quotaledger
EXPOSE 8080 8081
ENTRYPOINT ["quotaledger"]
CMD ["--help"]
