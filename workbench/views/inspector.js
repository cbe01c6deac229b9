import { div } from "./dom.js";

export function mountInspector(stage) {
  return { element: div("wb-inspector") };
}
