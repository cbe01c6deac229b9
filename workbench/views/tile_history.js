import { div } from "./dom.js";

export function mountTileHistory(stage) {
  return { element: div("wb-tile-history") };
}
