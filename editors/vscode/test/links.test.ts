import assert from "node:assert/strict";
import { test } from "node:test";
import { type Link, linked } from "../src/links";

const links: Link[] = [
  [3, 7],
  [4, 9],
  [6, 7],
];

void test("a line of either side lights all that come from one statement", () => {
  assert.deepEqual(linked(links, "source", 7), { view: [3, 6], source: [7] });
  assert.deepEqual(linked(links, "view", 6), { view: [3, 6], source: [7] });
});

void test("a line with no link lights nothing", () => {
  assert.deepEqual(linked(links, "source", 8), { view: [], source: [] });
  assert.deepEqual(linked(links, "view", 5), { view: [], source: [] });
});
