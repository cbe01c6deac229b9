import { div } from "./dom.js";

export function mountSteering(stage) {
  return { element: div("wb-steering") };
}
