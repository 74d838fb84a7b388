// Unpacks the splats, and then sorts them by depth whenever it is asked, so that neither stalls the page.
// Arrays that become textures are padded to whole rows of `width`.

const COLOR_BYTE = 12, HARMONICS_BYTE = 24; // in a splat's row

let count, width, means;

const padded = (length) => Math.max(1, Math.ceil(length / width)) * width;

async function inflated(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const reader = new DecompressionStream("deflate");
  return new Uint8Array(await new Response(new Response(bytes).body.pipeThrough(reader)).arrayBuffer());
}

/** Undoes packing.py: planes of bytes become rows, and differences become colours and positions again. */
async function unpack({ data, texels, coefficients, positionUnit }) {
  const planes = await inflated(data);
  const stride = 16 * texels;
  if (planes.length !== count * stride) throw new Error("wrong length");
  const rows = new Uint8Array(16 * padded(count * texels));
  const reds = [COLOR_BYTE, ...Array.from({ length: coefficients }, (_, k) => HARMONICS_BYTE + 3 * k)];
  for (let i = 0; i < count; i++) {
    for (let byte = 0; byte < stride; byte++) rows[i * stride + byte] = planes[byte * count + i];
    for (const red of reds) {
      const at = i * stride + red;
      rows[at + 1] += rows[at];
      rows[at + 2] += rows[at + 1];
    }
  }
  const words = new Uint32Array(rows.buffer);
  const floats = new Float32Array(rows.buffer);
  means = new Float32Array(3 * count);
  for (let axis = 0; axis < 3; axis++) {
    for (let i = 0, position = 0; i < count; i++) {
      const at = 4 * texels * i + axis;
      position += (words[at] >>> 1) ^ -(words[at] & 1);
      floats[at] = means[3 * i + axis] = position * positionUnit;
    }
  }
  return words;
}

/** The splats' numbers, furthest first: a radix sort of the depths' bits, in two passes of 16. */
function sort([x, y, z]) {
  const depths = new Float32Array(count);
  const keys = new Int32Array(depths.buffer);
  let order = new Uint32Array(padded(count));
  for (let i = 0; i < count; i++) {
    depths[i] = -(x * means[3 * i] + y * means[3 * i + 1] + z * means[3 * i + 2]);
    keys[i] ^= (keys[i] >> 31) | 0x80000000; // unsigned integers, in the order of the floats
    order[i] = i;
  }
  for (const shift of [0, 16]) {
    const starts = new Uint32Array(65537);
    const sorted = new Uint32Array(order.length);
    for (let i = 0; i < count; i++) starts[((keys[i] >>> shift) & 65535) + 1]++;
    for (let digit = 1; digit < 65536; digit++) starts[digit] += starts[digit - 1];
    for (let i = 0; i < count; i++) sorted[starts[(keys[order[i]] >>> shift) & 65535]++] = order[i];
    order = sorted;
  }
  return order;
}

onmessage = async ({ data: request }) => {
  try {
    if (request.scene) [count, width] = [request.scene.count, request.width];
    const words = request.scene ? await unpack(request.scene) : sort(request.forward);
    postMessage(words, [words.buffer]);
  } catch (error) {
    reportError(error);
  }
};
