import * as vscode from "vscode";
import { PassViews } from "./passView";
import { pickCode, pickPasses } from "./picker";
import { messageOf, type PassRequest, Server, SOURCES } from "./server";

type Choice = Pick<PassRequest, "passes" | "emit">;

let running: Server | undefined;

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const output = vscode.window.createOutputChannel("irc");
  const server: Server = new Server(output, (request) => views.show(request));
  const views: PassViews = new PassViews((request) => server.runPasses(request));
  const lastPasses = new Map<string, string>();
  running = server;

  /** Opens a view of the active file, with what `ask` gives for it. */
  async function open(ask: (document: vscode.TextDocument) => Promise<Choice | undefined>): Promise<void> {
    const document = vscode.window.activeTextEditor?.document;
    const line = vscode.window.activeTextEditor?.selection.active.line;
    if (document === undefined || vscode.languages.match(SOURCES, document) === 0) {
      void vscode.window.showInformationMessage("Passes run on a TIR, Relay or Python file. Go to one first.");
      return;
    }
    try {
      const choice = await ask(document);
      if (choice !== undefined) {
        await views.show({ ...choice, uri: document.uri.toString(), line });
      }
    } catch (error) {
      void vscode.window.showErrorMessage(messageOf(error));
    }
  }

  async function askPasses(document: vscode.TextDocument): Promise<Choice | undefined> {
    const uri = document.uri.toString();
    const passes = await pickPasses(await server.listPasses(uri), lastPasses.get(uri) ?? (await server.usualPasses(uri)));
    if (!passes) {
      return undefined;
    }
    lastPasses.set(uri, passes);
    return { passes };
  }

  async function askCode(): Promise<Choice | undefined> {
    const emit = await pickCode();
    return emit === undefined ? undefined : { passes: "", emit };
  }

  async function restart(): Promise<void> {
    await server.restart();
    views.refresh();
  }

  context.subscriptions.push(
    output,
    views,
    vscode.commands.registerCommand("irc.pickPasses", () => open(askPasses)),
    vscode.commands.registerCommand("irc.showCode", () => open(askCode)),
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
