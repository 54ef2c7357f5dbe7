// A complete agent on `bashward serve`: bash, the editor, approvals, Ctrl-C, diff and undo.
//
//   export ANTHROPIC_API_KEY=...
//   npm install && npm start -- "Add a greeting to agent.ts"
import { createInterface } from "node:readline";
import Anthropic from "@anthropic-ai/sdk";
import { Bashward, Refusal } from "./bashward.js";

const MAX_TURNS = 50;

const terminal = createInterface({ input: process.stdin, terminal: false });
const typed = terminal[Symbol.asyncIterator]();
let nextLine: ReturnType<typeof typed.next> | undefined;

/** The user's next line, or "" at the end of input or when `cancelled` fires. */
async function ask(prompt: string, cancelled?: AbortSignal): Promise<string> {
  process.stdout.write(prompt);
  nextLine ??= typed.next();
  const aborted = new Promise<undefined>((resolve) => cancelled?.addEventListener("abort", () => resolve(undefined)));
  const line = await Promise.race([nextLine, aborted]);
  if (line) nextLine = undefined;
  if (!line || line.done || !process.stdin.isTTY) console.log();
  return line?.value?.trim() ?? "";
}

/** The model and its commands must not be able to steer the terminal. */
function show(text: string): void {
  console.log(text.trimEnd().replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, "\ufffd"));
}

const client = new Anthropic();
const bashward = new Bashward(["--workspace", ".", "--checkpoints"], async (question, withdrawn) => {
  return /^y(es)?$/i.test(await ask(`${question.text}\nAllow it? [y/N] `, withdrawn));
});
const messages: Anthropic.MessageParam[] = [];
let running: AbortController | undefined;

process.on("SIGINT", () => {
  if (!running) return terminal.close();
  running.abort();
  bashward.interrupt();
});

async function work(setting: Awaited<ReturnType<Bashward["initialize"]>>, signal: AbortSignal): Promise<void> {
  const { system, tools } = setting;
  for (let turn = 0; turn < MAX_TURNS && !signal.aborted; turn++) {
    const request = { model: "claude-opus-5-6", max_tokens: 16_000, system, tools, messages };
    const reply = await client.messages.create(request, { signal });
    const calls = reply.content.filter((block) => block.type === "tool_use");
    for (const block of reply.content) if (block.type === "text") show(block.text);
    // A reply that was refused or cut off may hold half a command, and the server cannot see that.
    if (reply.stop_reason !== (calls.length ? "tool_use" : "end_turn")) return show(`[stopped: ${reply.stop_reason}]`);
    if (reply.content.length) messages.push({ role: "assistant", content: reply.content });
    if (!calls.length) return;

    // All are sent at once, so that one interrupt ends them all. They run in order.
    const pending = calls.map((call) => bashward.call(call));
    const results = Promise.all(pending);
    results.catch(() => {}); // The loop below meets the same failure.
    for (const [index, call] of calls.entries()) {
      const { command, path } = call.input as { command?: string; path?: string };
      show(call.name === "bash" ? `$ ${command ?? "(restart)"}` : `${command} ${path}`);
      const { content } = await pending[index];
      show(typeof content === "string" ? content : "[an image]");
    }
    messages.push({ role: "user", content: await results });
  }
  show(signal.aborted ? "[interrupted]" : `[stopped after ${MAX_TURNS} turns]`);
}

async function undo(): Promise<void> {
  const { changes, notes } = await bashward.undo();
  const paths = changes.map((change) => change.path).join(", ");
  show(paths ? `Took back: ${paths}` : "There is nothing to undo.");
  notes.forEach((note) => show(`[${note}]`));
  // Otherwise the model would go on as if its change were still there.
  if (paths) messages.push({ role: "user", content: `I undid the latest change to: ${paths}` });
}

try {
  const setting = await bashward.initialize();
  const prompt = () => ask("A task, /diff, /undo, or Enter to quit: ");
  for (let line = process.argv.slice(2).join(" ") || (await prompt()); line; line = await prompt()) {
    running = new AbortController();
    try {
      if (line === "/diff") show((await bashward.diff()).diff || "Nothing has changed.");
      else if (line === "/undo") await undo();
      else {
        messages.push({ role: "user", content: line });
        await work(setting, running.signal);
      }
    } catch (error) {
      if (!(error instanceof Refusal || error instanceof Anthropic.APIError)) throw error;
      show(`[${error.message}]`);
    }
    running = undefined;
  }
} finally {
  bashward.close();
  terminal.close();
}
