# What the protobuf files cannot say. It is merged into the generated file, and a list here replaces one there.
openapi: 3.1.0
info:
  title: quotaledger
  version: "1"
  description: >-
    The check API, which enforcers serve, and the backend API, which the role `api` serves.
    A body is at most 1 MiB. A 64-bit number is written as a string, and may be sent either way.
security:
  - bearer: []
  - {}
paths:
  /v1/usage:
    get:
      description: >-
        Usage reads a tenant's quotas in their current windows, and spends nothing.
        It also takes parameters named `attributes.KEY`.
  /v1/events:
    post:
      requestBody:
        content:
          application/cloudevents+json:
            schema: {type: object, description: One CloudEvent.}
          application/cloudevents-batch+json:
            schema: {type: array, items: {type: object}, description: A batch of CloudEvents.}
  /json:
    post:
      tags: [Enforcer]
      operationId: Envoy_ShouldRateLimit
      description: The route of envoyproxy/ratelimit. Its messages are those of envoy.service.ratelimit.v3.
      requestBody:
        required: true
        content: &object
          application/json:
            schema: {type: object}
      responses:
        "200": {description: Allowed., content: *object}
        "429": {description: Denied., content: *object}
  /openapi.json:
    get:
      operationId: OpenAPI_Get
      description: This file.
      security: []
      responses:
        "200": {description: OK, content: *object}
components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: A token from `quotaledger token` or POST /v1/tokens. A server with no callers needs none.
  responses:
    Problem:
      description: The call was refused, or failed. After a 503 it is safe to repeat, unless it is a check.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
  schemas:
    Problem:
      type: object
      description: An error, as in RFC 9457.
      required: [title, status]
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer}
        detail: {type: string, description: "What is wrong, for a person to read."}
        field: {type: string, description: The field or parameter that is wrong.}
