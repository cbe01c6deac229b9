import { div } from "./dom.js";

export function mountLinks(stage) {
  return { element: div("wb-link-figures") };
}
