import * as vscode from "vscode";
import type { Pass } from "./server";

interface Item extends vscode.QuickPickItem {
  action: "run" | "edit" | "add";
}

/**
 * Asks for a pipeline, offering `usual` until a pass is picked. Passes are picked one at a time,
 * because a list of tick boxes would lose their order.
 */
export async function pickPasses(passes: Pass[], usual: string): Promise<string | undefined> {
  const picked: string[] = [];
  for (;;) {
    const pipeline = picked.join(",") || usual;
    const items: Item[] = [
      ...(pipeline ? [{ action: "run", label: "$(play) Run", description: pipeline } as const] : []),
      { action: "edit", label: "$(edit) Edit as text...", description: "to give options" },
      ...passes.map(({ name, summary }) => ({ action: "add", label: name, description: summary }) as const),
    ];
    const placeHolder = picked.length > 0 ? "Run, or add the next pass" : "Run, or pick the first pass";
    const item = await vscode.window.showQuickPick(items, { title: "Run passes", placeHolder });
    switch (item?.action) {
      case undefined:
        return undefined;
      case "run":
        return pipeline;
      case "edit":
        return vscode.window.showInputBox({
          title: "Run passes",
          prompt: "Passes with commas between them, as for irc run-pass --pass",
          value: pipeline,
        });
      case "add":
        picked.push(item.label);
    }
  }
}

/** Asks which code to generate, and gives its name for `--emit`. */
export async function pickCode(): Promise<string | undefined> {
  const items = [
    { label: "CUDA", emit: "cuda" },
    { label: "OpenCL", emit: "opencl" },
    { label: "Assembly", emit: "asm" },
    { label: "LLVM IR", emit: "llvm-ir" },
    { label: "PTX", emit: "ptx" },
  ];
  return (await vscode.window.showQuickPick(items, { title: "Show generated code" }))?.emit;
}
