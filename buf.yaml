version: v2
modules:
  - path: schemas
  # The Makefile copies google/api/*.proto here.
  - path: bin/protos
    lint:
      use: [PACKAGE_DEFINED]
lint:
  use: [STANDARD]
  except:
    # The service names and the messages that RPCs share are part of the public API.
    - SERVICE_SUFFIX
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
breaking:
  use: [FILE]
