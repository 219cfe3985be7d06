import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { test } from "node:test";
import * as lsp from "vscode-languageserver-protocol/node";
import relay from "../snippets/relay.json";
import tir from "../snippets/tir.json";

/** The text that a snippet leaves when every default is accepted. */
function expand(body: string[]): string {
  const values = new Map<string, string>();
  let text = body.join("\n").replaceAll("\t", "    ");
  // Innermost first, since a default may repeat another field.
  for (let before = ""; before !== text; ) {
    before = text;
    text = text
      .replace(/\$\{(\d)\|([^,|]*)[^|]*\|\}/g, "${$1:$2}")
      .replace(/\$\{(\d):([^$}]*)\}/g, (_: string, field: string, value: string) => {
        values.set(field, value);
        return value;
      })
      .replace(/\$(\d)/g, (whole: string, field: string) => values.get(field) ?? whole);
  }
  return text;
}

/** Puts a statement in a function that has the names which the snippets use. */
function tirProgram(text: string): string {
  const head = "@T.prim_func\ndef f(A: T.Buffer((128, 128)), B: T.Buffer((128, 128)), C: T.Buffer((128,))):";
  return text.startsWith("@") ? `${text}\n` : `${head}\n${text.replace(/^/gm, "    ")}\n    T.evaluate(0)\n`;
}

/** The same for a definition or an expression. */
function relayProgram(text: string): string {
  const version = '#[version = "0.0.5"]';
  if (text.startsWith(version)) {
    return text;
  }
  if (/^(def|type) /.test(text)) {
    return `${version}\n${text}\ndef @main() { 0 }\n`;
  }
  const tensor = "Tensor[(3, 3, 3, 3), float32]";
  const head = `def @main(%x: ${tensor}, %w: ${tensor}, %s: Stack[${tensor}])`;
  return `${version}\ntype Stack[T] { Push(T, Stack[T]), Empty }\n${head} {\n${text}\n}\n`;
}

async function problems(languageId: string, text: string): Promise<string[]> {
  const server = spawn("irc-lsp", { stdio: ["pipe", "pipe", "inherit"] });
  const connection = lsp.createProtocolConnection(server.stdout, server.stdin);
  try {
    const published = new Promise<lsp.PublishDiagnosticsParams>((resolve) => {
      connection.onNotification(lsp.PublishDiagnosticsNotification.type, resolve);
    });
    connection.listen();
    await connection.sendRequest("initialize", { processId: null, capabilities: {} });
    await connection.sendNotification(lsp.InitializedNotification.type, {});
    const textDocument = { uri: "untitled:snippet", languageId, version: 1, text };
    await connection.sendNotification(lsp.DidOpenTextDocumentNotification.type, { textDocument });
    // A snippet defines what the user goes on to use.
    return (await published).diagnostics.filter(({ code }) => code !== "unused").map(({ message }) => message);
  } finally {
    connection.dispose();
    server.kill();
  }
}

for (const [language, snippets, program] of [
  ["tvm-tir", tir, tirProgram],
  ["tvm-relay", relay, relayProgram],
] as const) {
  for (const [name, { body }] of Object.entries<{ body: string[] }>(snippets)) {
    test(`${language}: the snippet "${name}" is valid`, { timeout: 20_000 }, async () => {
      const text = program(expand(body));
      assert.deepEqual(await problems(language, text), [], text);
    });
  }
  test(`${language}: a snippet with an unknown name would be caught`, { timeout: 20_000 }, async () => {
    assert.notDeepEqual(await problems(language, program("no_such_thing(1)")), []);
  });
}
