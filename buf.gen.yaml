version: v2
inputs:
  - directory: schemas
plugins:
  - local: protoc-gen-go
    out: schemas
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: schemas
    opt: paths=source_relative
