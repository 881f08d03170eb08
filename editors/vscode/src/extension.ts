// Starts `inplace-fix server`. All features come from the server.

import { existsSync } from "node:fs";
import * as path from "node:path";
import * as vscode from "vscode";
import { LanguageClient } from "vscode-languageclient/node";

const NAME = "inplace-fix";

let client: LanguageClient | undefined;
let pendingRestart = Promise.resolve();

export function activate(context: vscode.ExtensionContext): Promise<void> {
  const outputChannel = vscode.window.createOutputChannel(NAME, { log: true });
  // Restarts are queued, so that two servers never run at once.
  const restartServer = () => (pendingRestart = pendingRestart.then(() => startServer(outputChannel)));
  context.subscriptions.push(
    outputChannel,
    vscode.commands.registerCommand(`${NAME}.restart`, restartServer),
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration(`${NAME}.path`)) void restartServer();
    }),
  );
  return restartServer();
}

export async function deactivate(): Promise<void> {
  const running = client?.isRunning() ? client : undefined;
  client = undefined;
  await running?.dispose();
}

async function startServer(outputChannel: vscode.LogOutputChannel): Promise<void> {
  const command = findExecutable();
  const documentSelector = [
    { language: "python", scheme: "file" },
    { language: "python", scheme: "untitled" },
    { language: "python", notebook: "jupyter-notebook" },
  ];
  try {
    await deactivate();
    client = new LanguageClient(NAME, { command, args: ["server"] }, { documentSelector, outputChannel });
    await client.start();
  } catch (error) {
    void vscode.window.showErrorMessage(
      `"${command} server" did not start. Install ${NAME}, or set ${NAME}.path. ${error}`,
    );
  }
}

function findExecutable(): string {
  const directories = (vscode.workspace.workspaceFolders ?? []).map((folder) => folder.uri.fsPath);
  const configured = vscode.workspace.getConfiguration(NAME).get<string>("path");
  if (configured) {
    const isBareName = path.basename(configured) === configured;
    return isBareName ? configured : path.resolve(directories[0] ?? "", configured);
  }
  const relativePath = process.platform === "win32" ? `Scripts/${NAME}.exe` : `bin/${NAME}`;
  return directories.map((directory) => path.join(directory, ".venv", relativePath)).find(existsSync) ?? NAME;
}
