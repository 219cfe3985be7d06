import { posix } from "node:path";
import * as vscode from "vscode";
import { type Link, linked } from "./links";
import { messageOf, type PassRequest, type PassResult } from "./server";

const SCHEME = "irc-passes";
/** How long typing must pause before the passes run again. */
const PAUSE_MS = 200;
/** What starts a comment, by extension, where that is not `//`. */
const COMMENTS: Record<string, string> = { ".tir": "#", ".s": "#", ".ll": ";" };

/** A view's address holds its whole request, so the view outlives a reload of the window. */
function addressOf({ uri, passes, emit }: PassRequest, { language, entry, followsCursor }: PassResult): vscode.Uri {
  const stem = posix.parse(vscode.Uri.parse(uri).path).name;
  const query = JSON.stringify({ uri, passes, emit, entry, followsCursor });
  return vscode.Uri.from({ scheme: SCHEME, path: `/${stem}.after.${language}`, query });
}

function requestOf(view: vscode.Uri): PassRequest & Pick<PassResult, "followsCursor"> {
  return JSON.parse(view.query) as PassRequest;
}

/** Read-only documents that show a source after some passes or as generated code, and follow its edits and its cursor. */
export class PassViews implements vscode.TextDocumentContentProvider, vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<vscode.Uri>();
  readonly onDidChange = this.changed.event;
  /** Each view's last good text, which stays up while the source is half typed. */
  private readonly lastGood = new Map<string, string>();
  /** Each view's links, unless it is out of date. */
  private readonly links = new Map<string, Link[]>();
  private readonly light = vscode.window.createTextEditorDecorationType({
    isWholeLine: true,
    backgroundColor: new vscode.ThemeColor("editor.wordHighlightStrongBackground"),
    overviewRulerColor: new vscode.ThemeColor("editorOverviewRuler.wordHighlightStrongForeground"),
  });
  /** The line of the cursor in each Python file. The view of a trace shows its steps up to there. */
  private readonly cursors = new Map<string, number>();
  private readonly timers = new Map<string, NodeJS.Timeout>();
  private readonly subscriptions: vscode.Disposable;

  constructor(private readonly run: (request: PassRequest) => Promise<PassResult>) {
    this.subscriptions = vscode.Disposable.from(
      this.changed,
      vscode.workspace.registerTextDocumentContentProvider(SCHEME, this),
      this.light,
      vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
        if (document.uri.scheme === SCHEME) {
          this.follow(vscode.window.activeTextEditor);
        } else if (contentChanges.length > 0) {
          this.refresh(document.uri);
          // It may be the program of a trace.
          this.refresh(undefined, true);
        }
      }),
      vscode.window.onDidChangeTextEditorSelection(({ textEditor }) => {
        this.follow(textEditor);
        const [source, line] = [textEditor.document.uri, textEditor.selection.active.line];
        if (textEditor.document.languageId === "python" && this.cursors.get(source.toString()) !== line) {
          this.cursors.set(source.toString(), line);
          this.refresh(source, true);
        }
      }),
      vscode.window.onDidChangeVisibleTextEditors(() => {
        this.follow(vscode.window.activeTextEditor);
      }),
      vscode.workspace.onDidCloseTextDocument(({ uri }) => {
        this.lastGood.delete(uri.toString());
        this.links.delete(uri.toString());
        this.cursors.delete(uri.toString());
      }),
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

  /** Lights the lines that belong with the cursor of `active`, and scrolls the other side to them. */
  private follow(active: vscode.TextEditor | undefined): void {
    if (active === undefined || active !== vscode.window.activeTextEditor) {
      return;
    }
    const lit = new Map<string, number[]>();
    const editors = vscode.window.visibleTextEditors;
    for (const { uri } of editors.map(({ document }) => document).filter(({ uri }) => uri.scheme === SCHEME)) {
      const [view, source, own] = [uri.toString(), requestOf(uri).uri, active.document.uri.toString()];
      if (own === view || own === source) {
        const lines = linked(this.links.get(view) ?? [], own === view ? "view" : "source", active.selection.active.line);
        lit.set(view, lines.view).set(source, [...(lit.get(source) ?? []), ...lines.source]);
      }
    }
    for (const editor of editors) {
      const ranges = (lit.get(editor.document.uri.toString()) ?? []).map((line) => new vscode.Range(line, 0, line, 0));
      editor.setDecorations(this.light, ranges);
      if (editor !== active && ranges[0] !== undefined) {
        editor.revealRange(ranges[0], vscode.TextEditorRevealType.InCenterIfOutsideViewport);
      }
    }
  }

  /** Runs the passes again for the views of `source`, or for every view. `onlyTraces` leaves out the others. */
  refresh(source?: vscode.Uri, onlyTraces = false): void {
    for (const { uri } of vscode.workspace.textDocuments) {
      const request = uri.scheme === SCHEME ? requestOf(uri) : undefined;
      const isOwn = source === undefined || request?.uri === source.toString();
      if (request !== undefined && isOwn && (!onlyTraces || request.followsCursor === true)) {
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
    const marker = `${COMMENTS[posix.extname(view.path)] ?? "//"} `;
    const comment = (text: string): string => `${text.trimEnd().replace(/^/gm, marker)}\n`;
    try {
      // After a reload, the source may not be open yet.
      await vscode.workspace.openTextDocument(vscode.Uri.parse(request.uri));
      const line = request.followsCursor === true ? this.cursors.get(request.uri) : undefined;
      const { text, links } = await this.run({ ...request, line });
      const steps = line === undefined ? "the trace" : `line ${String(line + 1)}`;
      const done = [request.followsCursor === true ? steps : "", request.passes].filter(Boolean).join(", ");
      const heading = comment(request.emit === undefined ? `After ${done}` : `Generated ${request.emit}`);
      const shift = heading.split("\n").length - 1;
      this.lastGood.set(view.toString(), text);
      this.links.set(view.toString(), links.map(([own, source]) => [own + shift, source]));
      return heading + text;
    } catch (error) {
      this.links.delete(view.toString());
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
