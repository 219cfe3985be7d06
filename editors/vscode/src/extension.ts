import * as vscode from "vscode";
import { PassViews } from "./passView";
import { pickPasses } from "./picker";
import { messageOf, Server, settings, SOURCES } from "./server";

let running: Server | undefined;

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const output = vscode.window.createOutputChannel("irc");
  const server: Server = new Server(output, (request) => views.show(request));
  const views: PassViews = new PassViews((request) => server.runPasses(request));
  const lastPasses = new Map<string, string>();
  running = server;

  async function runPasses(): Promise<void> {
    const document = vscode.window.activeTextEditor?.document;
    const line = vscode.window.activeTextEditor?.selection.active.line;
    if (document === undefined || vscode.languages.match(SOURCES, document) === 0) {
      void vscode.window.showInformationMessage("Passes run on a TIR, Relay or Python file. Go to one first.");
      return;
    }
    const uri = document.uri.toString();
    const usual = lastPasses.get(uri) ?? settings()[document.languageId === "tvm-relay" ? "relayPasses" : "tirPasses"];
    try {
      const passes = await pickPasses(await server.listPasses(uri), usual);
      if (passes) {
        lastPasses.set(uri, passes);
        await views.show({ uri, passes, line });
      }
    } catch (error) {
      void vscode.window.showErrorMessage(messageOf(error));
    }
  }

  async function restart(): Promise<void> {
    await server.restart();
    views.refresh();
  }

  context.subscriptions.push(
    output,
    views,
    vscode.commands.registerCommand("irc.pickPasses", runPasses),
    vscode.commands.registerCommand("irc.restartServer", restart),
    vscode.workspace.onDidChangeConfiguration(async (change) => {
      if (change.affectsConfiguration("irc.serverPath")) {
        await restart();
      } else if (change.affectsConfiguration("irc")) {
        await server.sendSettings();
        views.refresh();
      }
    }),
  );
  await server.restart();
}

export async function deactivate(): Promise<void> {
  await running?.stop();
}
