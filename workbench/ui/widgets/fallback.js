// Hides a view's static picture for as long as the view itself works.

import { div, element } from "../views/dom.js";

const PATIENCE_MS = 15000;

/** Wraps anywidget's `render`. The rule that hides the picture comes and goes with the view. */
export function withFallback(render) {
  return async (context) => {
    const { model, el } = context;
    const still = `.${CSS.escape(model.get("_still"))}`;
    const hider = element("style", "", `${still}, .jp-OutputArea-child:has(${still}) { display: none !important; }`);
    el.append(hider);
    const impatience = setTimeout(() => el.querySelector(".wb-view") || hider.remove(), PATIENCE_MS);
    try {
      const remove = await render(context);
      el.append(hider);
      return remove;
    } catch (error) {
      console.warn(error);
      const note = div("wb-unavailable", `The interactive view could not load (${error}). Here is a static picture.`);
      note.style.opacity = 0.7;
      el.replaceChildren(note);
    } finally {
      clearTimeout(impatience);
    }
  };
}
