version: v2
plugins:
  - local: protoc-gen-go
    out: schemas
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: schemas
    opt: paths=source_relative
  - local: protoc-gen-go-vtproto
    out: schemas
    opt: [paths=source_relative, features=marshal+unmarshal+size]
