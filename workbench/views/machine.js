// The machine at one instant: counts of tasks, and the memory nodes with the links between them.

import { div, element, span } from "./dom.js";
import { formatBytes, formatCount } from "./format.js";

export function drawCounts(counts, forgotten) {
  const drawn = Object.entries(counts)
    .filter(([name, count]) => count || name !== "cancelled")
    .map(([name, count]) =>
      span(`wb-count wb-${name}${count ? "" : " wb-none"}`, element("b", "", formatCount(count)), ` ${name}`),
    );
  if (forgotten) drawn.push(span("wb-count wb-none", `and about ${formatCount(forgotten)} finished earlier`));
  return drawn;
}

function meter(className, share) {
  const fill = div("wb-fill");
  fill.style.width = share > 0 ? `max(2px, ${100 * Math.min(share, 1)}%)` : "0";
  return div(className, fill);
}

function clipped(className, text) {
  const made = span(`wb-clipped ${className}`, text);
  made.title = text;
  return made;
}

function drawNode(node, largest) {
  const contents = node.contents.map((content) =>
    div(
      "wb-content",
      span("wb-clipped", clipped("wb-array", content.name), " ", span("wb-muted", content.detail)),
      meter("wb-size", content.bytes / largest),
      span("wb-bytes", formatBytes(content.bytes)),
    ),
  );
  const limit = node.capacity > 0 ? ` of ${formatBytes(node.capacity)}` : "";
  const card = div(
    "wb-node",
    div(
      "wb-node-head",
      element("b", "", node.name),
      clipped("wb-muted", node.hardware),
      span("wb-use", element("b", "", formatBytes(node.used)), span("wb-muted", limit)),
    ),
    node.capacity > 0 ? meter("wb-meter", node.used / node.capacity) : div("wb-meter wb-unbounded"),
    div("wb-contents", ...(contents.length ? contents : [span("wb-muted", "Holds no data")])),
  );
  card.dataset.node = node.name;
  return card;
}

function drawLink(link, nodes) {
  const [source, target] = [link.sources ?? nodes[link.source].name, nodes[link.target].name];
  const active = link.rate > 0 || link.moving > 0;
  const traffic = link.rate > 0 ? `${formatBytes(link.rate)}/s` : active ? "copying" : "idle";
  const arrow = div(`wb-arrow ${link.target === 0 ? "wb-leftward" : ""}`);
  // From 2 pixels at 1 MB/s to 6 at 10 GB/s.
  arrow.style.setProperty("--width", `${Math.min(Math.max(Math.log10(link.rate) - 4, 2), 6)}px`);
  const made = div(
    `wb-link ${active ? "wb-active" : ""}`,
    div("wb-rate", link.source && link.target ? `from ${source}: ${traffic}` : traffic),
    arrow,
    div("wb-muted", `${formatCount(link.count, "transfer")} · ${formatBytes(link.bytes)}`),
  );
  made.title = made.dataset.link = `${source} → ${target}`;
  return made;
}

/** Several links from other devices as one, or a machine with four would be mostly arrows. */
function joinPeers(links) {
  const peers = links.filter((link) => link.source && link.target);
  if (peers.length < 2) return links;
  const joined = { ...peers[0], sources: `${peers.length} devices` };
  for (const name of ["count", "bytes", "moving", "rate"]) joined[name] = peers.reduce((sum, link) => sum + link[name], 0);
  return [...links.filter((link) => !peers.includes(link)), joined];
}

/** The host on the left, and to its right a row for each other node and the links to it. */
export function drawMachine({ nodes, links }) {
  if (!nodes.length) return div("wb-muted", "This trace records no memory or transfers. A simulation of it has both.");
  // One scale for all nodes, so that an array's copies can be compared.
  const largest = Math.max(1, ...nodes.flatMap((node) => node.contents.map((each) => each.bytes)));
  const [host, ...devices] = nodes.map((node) => drawNode(node, largest));
  if (!devices.length) return div("wb-machine wb-alone", host ?? "");
  host.style.gridRow = `span ${devices.length}`;
  const rows = devices.flatMap((card, index) => {
    const own = links.filter((link) => (link.target || link.source) === index + 1);
    return [div("wb-links", ...joinPeers(own).map((link) => drawLink(link, nodes))), card];
  });
  return div("wb-machine", host, ...rows);
}

export function mountMachine(stage) {
  const made = div("wb-nodes");
  stage.watch(["machine"], () => {
    const state = stage.model.get("machine");
    if (!state) return;
    made.replaceChildren(drawMachine(state));
    // Never shrink, or the notebook below would jump as arrays come and go.
    made.style.minHeight = `${made.offsetHeight}px`;
  });
  return { element: made };
}
