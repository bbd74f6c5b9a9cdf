// What the player shows of a file. Whatever has not the type that the format gives it is left out.

import { SAMPLE_RATE } from "../wav.js";
import { lengthOf } from "./decoder.js";

const MOST_CHAPTERS = 999;
const FRONT_COVER = 3;
const SHOWN_PICTURES = /^image\/(jpeg|png|gif|webp|bmp)$/; // Not SVG, which can hold a script.

const text = (value) => (typeof value === "string" ? value : "");

export function described(reader) {
  const { header, extras } = reader;
  const { tags, details, pictures } = extras;
  const duration = lengthOf(reader) / SAMPLE_RATE;
  const shown = pictures.filter(({ type }) => SHOWN_PICTURES.test(text(type)));
  const cover = shown.find(({ role = FRONT_COVER }) => role === FRONT_COVER) ?? shown[0];
  const chapters = (Array.isArray(details.chapters) ? details.chapters : [])
    .filter((chapter) => Number.isInteger(chapter?.start) && chapter.start >= 0)
    .map((chapter) => ({ start: chapter.start / header.rate, title: text(chapter.title) }))
    .filter(({ start }) => start < duration)
    .sort((one, other) => one.start - other.start)
    .slice(0, MOST_CHAPTERS);
  return {
    title: text(tags.title) || text(tags.track_title),
    artist: text(tags.artist) || text(tags.album_artist),
    album: text(tags.album),
    cover: cover && new Blob([cover.image], { type: cover.type }),
    chapters,
    duration,
    layout: header.layout.name,
    sampleRate: header.rate,
    bitrate: reader.bitrate,
    varies: Boolean(header.varies),
  };
}
