// Reads the run that payload.py wrote into the page.

const ARRAY_TYPES = { uint8: Uint8Array, int8: Int8Array, int16: Int16Array, int32: Int32Array, float64: Float64Array };

function fromBase64(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

async function inflate(bytes) {
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function fromPlanes(planes, Type) {
  const size = Type.BYTES_PER_ELEMENT;
  const [count, bytes] = [planes.length / size, new Uint8Array(planes.length)];
  for (let plane = 0; plane < size; plane++) {
    for (let i = 0; i < count; i++) bytes[i * size + plane] = planes[plane * count + i];
  }
  return new Type(bytes.buffer);
}

/** Returns the header's fields, and each table as its columns by name. */
export async function unpackRun(text) {
  const run = {};
  for (const line of text.trim().split("\n")) {
    const [name, type, content] = line.trim().split(" ");
    const bytes = await inflate(fromBase64(content));
    if (type === "json") {
      Object.assign(run, JSON.parse(new TextDecoder().decode(bytes)));
    } else {
      const [table, column] = name.split(".");
      (run[table] ??= {})[column] = fromPlanes(bytes, ARRAY_TYPES[type]);
    }
  }
  return run;
}
