import { div } from "./dom.js";

export function mountWhatIf(stage) {
  return { element: div("wb-what-if") };
}
