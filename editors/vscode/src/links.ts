/** A line of a view, and the line of the source that it comes from. Both count from 0. */
export type Link = readonly [view: number, source: number];

/** The lines on both sides that belong with a line of one side. */
export function linked(links: readonly Link[], side: "view" | "source", line: number): { view: number[]; source: number[] } {
  const source = side === "source" ? line : links.find(([view]) => view === line)?.[1];
  const view = links.filter((link) => link[1] === source).map(([own]) => own);
  return { view, source: source !== undefined && view.length > 0 ? [source] : [] };
}
