import { homedir } from "node:os";
import * as vscode from "vscode";
import {
  CodeLensRequest,
  DidChangeConfigurationNotification,
  DocumentFormattingRequest,
  DocumentHighlightRequest,
  DocumentSymbolRequest,
  type DynamicFeature,
  ExecuteCommandRequest,
  FoldingRangeRequest,
  LanguageClient,
  RenameRequest,
  SemanticTokensRegistrationType,
} from "vscode-languageclient/node";
import type { Link } from "./links";
import { locate } from "./locate";

/** A file, and the passes to run on it in `--pass` syntax. */
export interface PassRequest {
  uri: string;
  passes: string;
  /** The code to generate after the passes, as `--emit` names it. */
  emit?: string | undefined;
  /** In a Python file, the program as `--entry` names it. */
  entry?: string | undefined;
  /** In a Python file, the program at this line, if `entry` is not given. In a trace, the last line to take. */
  line?: number | undefined;
}

export interface Pass {
  name: string;
  summary: string;
}

export interface PassResult {
  text: string;
  /** The extension that a file with this text would have. */
  language: string;
  links: Link[];
  entry?: string;
  /** Whether the source is a trace, so that the result depends on `line`. */
  followsCursor?: boolean;
}

export interface Settings {
  target: string;
  tirPasses: string;
  relayPasses: string;
}

/** The documents that the server sees. A pass view is not one: its text is not the user's to fix. */
export const SOURCES = ["tvm-tir", "tvm-relay", "python"].flatMap((language) =>
  ["file", "untitled"].map((scheme) => ({ language, scheme })),
);

/** VS Code takes these from one provider, or shows each provider apart. In Python they are not irc's to give. */
function leavePythonAlone(client: LanguageClient): void {
  const features: DynamicFeature<unknown>[] = [
    client.getFeature(DocumentFormattingRequest.method),
    client.getFeature(DocumentHighlightRequest.method),
    client.getFeature(DocumentSymbolRequest.method),
    client.getFeature(FoldingRangeRequest.method),
    client.getFeature(RenameRequest.method),
    client.getFeature(SemanticTokensRegistrationType.method),
  ];
  const own = SOURCES.filter(({ language }) => language !== "python");
  for (const feature of features) {
    const initialize = feature.initialize.bind(feature);
    feature.initialize = (capabilities) => {
      initialize(capabilities, own);
    };
  }
}

function settings(): Settings {
  const config = vscode.workspace.getConfiguration("irc");
  return {
    target: config.get("target", ""),
    tirPasses: config.get("tirPasses", ""),
    relayPasses: config.get("relayPasses", ""),
  };
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

async function reportMissing(name: string): Promise<void> {
  const choice = await vscode.window.showErrorMessage(
    `The language server "${name}" was not found. Run "cargo install --path ." in irc's repository, or set irc.serverPath.`,
    "Set the path",
    "Try again",
  );
  if (choice === "Set the path") {
    await vscode.commands.executeCommand("workbench.action.openSettings", "irc.serverPath");
  } else if (choice === "Try again") {
    await vscode.commands.executeCommand("irc.restartServer");
  }
}

/** The running irc-lsp, if there is one. */
export class Server {
  private client: LanguageClient | undefined;
  /** Starts and stops wait in line, so that two quick restarts cannot leave two servers. */
  private settled: Promise<void> = Promise.resolve();

  constructor(
    private readonly output: vscode.OutputChannel,
    private readonly showPasses: (request: PassRequest) => Promise<void>,
  ) {}

  restart(): Promise<void> {
    this.settled = this.stop().then(() => this.start());
    return this.settled;
  }

  stop(): Promise<void> {
    this.settled = this.settled.then(async () => {
      const client = this.client;
      this.client = undefined;
      try {
        await client?.dispose();
      } catch (error) {
        this.output.appendLine(`The server did not stop cleanly: ${messageOf(error)}`);
      }
    });
    return this.settled;
  }

  async sendSettings(): Promise<void> {
    await this.settled;
    if (this.client?.isRunning()) {
      await this.client.sendNotification(DidChangeConfigurationNotification.type, { settings: { irc: settings() } });
    }
  }

  listPasses(uri: string): Promise<Pass[]> {
    return this.execute("irc.listPasses", { uri });
  }

  /** The passes that the code lens would run. Only the server knows their defaults. */
  async usualPasses(uri: string): Promise<string> {
    await this.settled;
    const lenses = await this.client?.sendRequest(CodeLensRequest.type, { textDocument: { uri } });
    return (lenses?.[0]?.command?.arguments?.[0] as PassRequest | undefined)?.passes ?? "";
  }

  runPasses(request: PassRequest): Promise<PassResult> {
    return this.execute("irc.runPasses", request);
  }

  private async execute<Result>(command: string, argument: object): Promise<Result> {
    await this.settled;
    if (!this.client?.isRunning()) {
      throw new Error('irc-lsp is not running. Use "irc: Restart server" to start it.');
    }
    return (await this.client.sendRequest(ExecuteCommandRequest.type, { command, arguments: [argument] })) as Result;
  }

  private async start(): Promise<void> {
    const name = vscode.workspace.getConfiguration("irc").get("serverPath", "").trim() || "irc-lsp";
    const workspace = vscode.workspace.workspaceFolders?.[0]?.uri.fsPath;
    const command = locate(name, { env: process.env, home: homedir(), workspace });
    if (command === undefined) {
      void reportMissing(name);
      return;
    }
    // Naming a transport would add `--stdio`, and the server takes no arguments.
    const client = new LanguageClient("irc", "irc", { command }, {
      documentSelector: SOURCES,
      outputChannel: this.output,
      initializationOptions: () => ({ irc: settings() }),
      middleware: {
        executeCommand: (id, args, next): unknown =>
          id === "irc.showPasses" ? this.showPasses(args[0] as PassRequest) : next(id, args),
      },
    });
    leavePythonAlone(client);
    try {
      await client.start();
      this.client = client;
    } catch (error) {
      // The client has already shown a message.
      this.output.appendLine(`${command} did not start: ${messageOf(error)}`);
    }
  }
}
