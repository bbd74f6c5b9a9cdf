// A file's bytes, wherever it lies: { size, read(start, length) }. A read stops at the end of the file.

const PAGE_BYTES = 1 << 16; // A minute at the default rate, and soon fetched on a slow line.
const KEPT_PAGES = 32;

/** `source` is a Blob or an address. */
export async function openBytes(source) {
  if (source instanceof Blob) return ofBlob(source);
  const first = await fetchPage(source, 0);
  if (first.status !== 206) return ofBlob(await first.blob());
  // Another site's server may send parts but keep the whole size to itself.
  const size = Number(first.headers.get("Content-Range")?.split("/")[1]);
  return size ? ofPages(source, size, first.blob()) : ofBlob(await (await fetched(source)).blob());
}

export async function fetched(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error(`${url} cannot be fetched. The connection is down, or its site does not allow it.`);
  });
  if (!response.ok) throw new Error(`${url} cannot be fetched: the server answered ${response.status}.`);
  return response;
}

function fetchPage(url, number) {
  return fetched(url, {
    headers: { Range: `bytes=${number * PAGE_BYTES}-${(number + 1) * PAGE_BYTES - 1}` },
  });
}

function ofBlob(blob) {
  const read = async (start, length) => new Uint8Array(await blob.slice(start, start + length).arrayBuffer());
  return { size: blob.size, read };
}

function ofPages(url, size, firstPage) {
  const pages = new Map([[0, firstPage]]);

  async function page(number) {
    const found = pages.get(number) ?? (await (await fetchPage(url, number)).blob());
    pages.delete(number);
    pages.set(number, found);
    if (pages.size > KEPT_PAGES) pages.delete(pages.keys().next().value);
    return found;
  }

  async function read(start, length) {
    const parts = [];
    const stop = Math.min(start + length, size);
    for (let number = Math.floor(start / PAGE_BYTES); number * PAGE_BYTES < stop; number++) {
      parts.push(page(number));
    }
    return ofBlob(new Blob(await Promise.all(parts))).read(start % PAGE_BYTES, length);
  }

  return { size, read };
}
