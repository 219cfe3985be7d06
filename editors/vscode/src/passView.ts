import { posix } from "node:path";
import * as vscode from "vscode";
import { messageOf, type PassRequest, type PassResult } from "./server";

const SCHEME = "irc-passes";
/** How long typing must pause before the passes run again. */
const PAUSE_MS = 200;

/** A view's address holds its whole request, so the view outlives a reload of the window. */
function addressOf({ uri, passes }: PassRequest, { language, entry }: PassResult): vscode.Uri {
  const stem = posix.parse(vscode.Uri.parse(uri).path).name;
  const query = JSON.stringify({ uri, passes, entry });
  return vscode.Uri.from({ scheme: SCHEME, path: `/${stem}.after.${language}`, query });
}

function requestOf(view: vscode.Uri): PassRequest {
  return JSON.parse(view.query) as PassRequest;
}

/** Read-only documents that show a source after some passes, and follow its edits. */
export class PassViews implements vscode.TextDocumentContentProvider, vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<vscode.Uri>();
  readonly onDidChange = this.changed.event;
  /** Each view's last good text, which stays up while the source is half typed. */
  private readonly lastGood = new Map<string, string>();
  private readonly timers = new Map<string, NodeJS.Timeout>();
  private readonly subscriptions: vscode.Disposable;

  constructor(private readonly run: (request: PassRequest) => Promise<PassResult>) {
    this.subscriptions = vscode.Disposable.from(
      this.changed,
      vscode.workspace.registerTextDocumentContentProvider(SCHEME, this),
      vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
        if (contentChanges.length > 0) {
          this.refresh(document.uri);
        }
      }),
      vscode.workspace.onDidCloseTextDocument(({ uri }) => this.lastGood.delete(uri.toString())),
    );
  }

  async show(request: PassRequest): Promise<void> {
    try {
      // Passes that fail at once get a message, and no view.
      const result = await this.run(request);
      await vscode.window.showTextDocument(addressOf(request, result), {
        viewColumn: vscode.ViewColumn.Beside,
        preserveFocus: true,
      });
    } catch (error) {
      void vscode.window.showErrorMessage(messageOf(error));
    }
  }

  /** Runs the passes again for the views of `source`, or for every view. */
  refresh(source?: vscode.Uri): void {
    for (const { uri } of vscode.workspace.textDocuments) {
      if (uri.scheme === SCHEME && (source === undefined || requestOf(uri).uri === source.toString())) {
        const key = uri.toString();
        clearTimeout(this.timers.get(key));
        const timer = setTimeout(() => {
          this.timers.delete(key);
          this.changed.fire(uri);
        }, PAUSE_MS);
        this.timers.set(key, timer);
      }
    }
  }

  async provideTextDocumentContent(view: vscode.Uri): Promise<string> {
    const request = requestOf(view);
    const marker = view.path.endsWith(".tir") ? "# " : "// ";
    const comment = (text: string): string => `${text.trimEnd().replace(/^/gm, marker)}\n`;
    try {
      // After a reload, the source may not be open yet.
      await vscode.workspace.openTextDocument(vscode.Uri.parse(request.uri));
      const { text } = await this.run(request);
      this.lastGood.set(view.toString(), text);
      return comment(`After ${request.passes}`) + text;
    } catch (error) {
      return comment(`Out of date: ${messageOf(error)}`) + (this.lastGood.get(view.toString()) ?? "");
    }
  }

  dispose(): void {
    for (const timer of this.timers.values()) {
      clearTimeout(timer);
    }
    this.subscriptions.dispose();
  }
}
