import type { components, paths } from "./openapi.js";

/** The shapes of requests and answers, by name. Money and 64-bit numbers in an answer are strings. */
export type Schemas = components["schemas"];

export type Method = "get" | "post" | "delete";
export type Path = keyof paths;

type Json<T> = T extends { content: { "application/json": infer Body } } ? Body : never;
type Present<T> = [NonNullable<T>] extends [never] ? unknown : NonNullable<T>;
// OpenAPI has no way to describe the parameters `attributes.KEY`.
type Undescribed<P> = P extends "/v1/usage" ? Pick<Schemas["CheckRequest"], "attributes"> : unknown;

/** All that a route takes: its body, or else its path's and its query's parameters. */
export type Fields<M extends Method, P extends Path> = M extends "post"
  ? paths[P][M] extends { requestBody?: infer Body }
    ? Json<Body>
    : never
  : paths[P][M] extends { parameters: { query?: infer Query; path?: infer InPath } }
    ? Present<Query> & Present<InPath> & Undescribed<P>
    : never;

export type Answer<M extends Method, P extends Path> = paths[P][M] extends { responses: { 200: infer Ok } }
  ? Json<Ok>
  : never;
