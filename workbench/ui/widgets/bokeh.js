// Loads BokehJS, once per page, from the widget that carries it.

const LOADED = Symbol.for("workbench.bokeh");

async function unpackBokeh(model) {
  const library = await model.widget_manager.get_model(model.get("_library"));
  const stream = new Blob([library.get("gzipped")]).stream();
  const code = await new Response(stream.pipeThrough(new DecompressionStream("gzip"))).text();
  // The bundles attach to `this`. A private one leaves the notebook's own Bokeh plots alone.
  const scope = {};
  new Function(code).call(scope);
  scope.Bokeh.set_log_level("warn");
  return scope.Bokeh;
}

export function loadBokeh(model) {
  globalThis[LOADED] ??= unpackBokeh(model).catch((error) => {
    delete globalThis[LOADED];
    throw error;
  });
  return globalThis[LOADED];
}

export function removeFigure(Bokeh, view) {
  view?.remove();
  // Bokeh lists every document that it has shown, which would keep this one's data alive.
  const index = Bokeh.documents.indexOf(view?.model.document);
  if (index >= 0) Bokeh.documents.splice(index, 1);
}
