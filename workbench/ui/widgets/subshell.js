// A kernel runs a cell and its widgets' messages on one thread, unless they name a subshell.
// JupyterLab has a setting for that, which may be off, so a dashboard asks for its own.

const TARGET = "workbench.dashboard";
const SUBSHELLS = Symbol.for("workbench.subshells");

/** One for each kernel. It is a thread there, so a reloaded page takes the same one again. */
async function findSubshell(kernel) {
  if (!kernel.supportsSubshells) return null;
  const key = `workbench-subshell-${kernel.id}`;
  const existing = await kernel.requestListSubshell({}).done;
  if (!existing.content.subshell_id.includes(sessionStorage.getItem(key))) {
    const made = await kernel.requestCreateSubshell({}).done;
    sessionStorage.setItem(key, made.content.subshell_id);
  }
  return sessionStorage.getItem(key);
}

function subshellOf(kernel) {
  const known = (globalThis[SUBSHELLS] ??= new WeakMap());
  if (!known.has(kernel)) {
    known.set(kernel, findSubshell(kernel).catch(() => null));
    kernel.statusChanged?.connect((_, status) => status.endsWith("restarting") && known.delete(kernel));
  }
  return known.get(kernel);
}

export function randomId() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

function sendOver(kernel, subshell, data) {
  const commId = randomId();
  const header = { msg_id: commId, msg_type: "comm_open", subshell_id: subshell, date: new Date().toISOString() };
  Object.assign(header, { session: kernel.clientId, username: kernel.username, version: "5.4" });
  const content = { comm_id: commId, target_name: TARGET, data };
  kernel.sendShellMessage({ channel: "shell", header, parent_header: {}, metadata: {}, content, buffers: [] });
}

/** Returns a model whose messages and changes go by a subshell, or `model` if there is none. */
export async function overSubshell(model) {
  const kernel = model.widget_manager?.kernel;
  const subshell = kernel && (await subshellOf(kernel));
  if (!subshell) return model;
  let unsaved = {};
  const send = (content) => {
    // The kernel has gone, or has restarted without this widget.
    if (kernel.isDisposed || globalThis[SUBSHELLS].get(kernel) !== asked) return;
    sendOver(kernel, subshell, { widget: model.get("_id"), content });
  };
  const asked = subshellOf(kernel);
  return {
    ...model,
    isPrompt: true,
    send,
    set(name, value) {
      model.set(name, value);
      unsaved[name] = value;
    },
    save_changes() {
      send({ state: unsaved });
      unsaved = {};
    },
  };
}
