import { div } from "./dom.js";

export function mountGraph(stage) {
  return { element: div("wb-graph") };
}
