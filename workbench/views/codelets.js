import { div } from "./dom.js";

export function mountCodelets(stage) {
  return { element: div("wb-codelets") };
}
