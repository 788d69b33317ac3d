// The API reference, drawn from openapi.json. Swagger UI would load scripts from another site.

import { card, el, prose } from "./dom.js";

function typeOf(schema) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").pop();
    return el("a", { href: `#${name}` }, name);
  }
  if (schema.anyOf && !schema.properties) return schema.anyOf.map((one, index) => [index ? " | " : "", typeOf(one)]);
  if (schema.enum) return schema.enum.join(" | ");
  if ("const" in schema) return String(schema.const);
  if (schema.prefixItems) return ["[", schema.prefixItems.map((one, index) => [index ? ", " : "", typeOf(one)]), "]"];
  if (schema.additionalProperties?.type) return ["object of ", typeOf(schema.additionalProperties)];
  if (schema.items) return ["list of ", typeOf(schema.items)];
  return schema.format ?? schema.type ?? "";
}

function table(rows) {
  const row = ([name, type, text]) =>
    el("tr", {}, el("th", { class: "mono" }, name), el("td", {}, type), el("td", {}, prose(text)));
  return el("table", {}, rows.map(row));
}

function fields({ properties = {}, required = [] }) {
  const name = (key) => (required.includes(key) ? key : `${key}?`);
  return Object.entries(properties).map(([key, s]) => [name(key), typeOf(s), s.description]);
}

function operation(path, method, details) {
  const { operationId, description, security, parameters = [], requestBody, responses } = details;
  const bodies = Object.entries(requestBody?.content ?? {});
  const answer = ([status, { description, content = {} }]) => {
    const types = Object.entries(content).map(([kind, { schema }]) => typeOf(schema ?? {}) || kind);
    return [status, types, description];
  };
  const section = card(
    el("code", {}, `${method.toUpperCase()} ${path}`),
    el("p", {}, prose(description), security && " Needs a bearer token."),
    table([
      ...parameters.map((given) => [given.name, typeOf(given.schema), `In the ${given.in}`]),
      ...bodies.flatMap(([kind, { schema }]) => [[kind, typeOf(schema), "Body"], ...fields(schema)]),
      ...Object.entries(responses).map(answer),
    ]),
  );
  section.id = operationId;
  return section;
}

function model([name, schema]) {
  const content = schema.properties ? table(fields(schema)) : el("p", {}, typeOf(schema));
  const section = card(name, el("p", {}, prose(schema.description)), content);
  section.id = name;
  return section;
}

const { paths, components } = await (await fetch("openapi.json")).json();
const operations = Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, details]) => operation(path, method, details)),
);
const models = Object.entries(components.schemas).map(model);
document.getElementById("reference").append(...operations, ...models);
// The browser looked for the anchor before there was anything on the page.
document.getElementById(decodeURIComponent(location.hash.slice(1)))?.scrollIntoView();
