// A client of `bashward serve`. Copy it into your project; docs/serve.md describes the protocol.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import type Anthropic from "@anthropic-ai/sdk";

export interface Question {
  id: number;
  /** The command and the reason, safe to print. */
  text: string;
  command: string;
  host: string | null;
}
export interface Change {
  path: string;
  kind: "added" | "modified" | "deleted";
}
/** `withdrawn` fires if the question no longer needs an answer. */
export type Approver = (question: Question, withdrawn: AbortSignal) => Promise<boolean>;

/** The server refused one request, and goes on. */
export class Refusal extends Error {}

export class Bashward {
  #server;
  #approver;
  // Requests are answered in order, so the oldest one that waits owns the next answer.
  #waiting: { resolve(answer: any): void; reject(error: Error): void }[] = [];
  #question = new AbortController();
  #ended?: Error;

  constructor(options: string[], approver: Approver) {
    this.#approver = approver;
    // Detached, so that Ctrl-C in the terminal reaches only us.
    this.#server = spawn("bashward", ["serve", ...options], { stdio: ["pipe", "pipe", "inherit"], detached: true });
    this.#server.stdin.on("error", () => {}); // "close" follows
    this.#server.on("error", (error) => this.#end(error));
    this.#server.on("close", () => this.#end(new Error("bashward serve has exited")));
    createInterface({ input: this.#server.stdout }).on("line", (line) => this.#receive(JSON.parse(line)));
  }

  initialize(): Promise<{ system: string; tools: Anthropic.ToolUnion[] }> {
    return this.#request({ type: "initialize", approvals: true });
  }

  call(block: Anthropic.ToolUseBlock): Promise<Anthropic.ToolResultBlockParam> {
    return this.#request(block);
  }

  diff(): Promise<{ diff: string; changes: Change[] }> {
    return this.#request({ type: "diff" });
  }

  undo(): Promise<{ changes: Change[]; notes: string[] }> {
    return this.#request({ type: "undo" });
  }

  /** Ends every call that has been sent. Each still gets its result. */
  interrupt(): void {
    this.#send({ type: "interrupt" });
  }

  close(): void {
    this.interrupt();
    this.#server.stdin.end();
  }

  #send(message: object): void {
    this.#server.stdin.write(JSON.stringify(message) + "\n");
  }

  #request(message: object): Promise<any> {
    if (this.#ended) return Promise.reject(this.#ended);
    this.#send(message);
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }));
  }

  async #receive(message: any): Promise<void> {
    if (message.type === "approval_request") {
      this.#question = new AbortController();
      const approved = await this.#approver(message, this.#question.signal).catch(() => false);
      this.#send({ type: "approval", id: message.id, approved });
    } else if (message.type === "approval_withdrawn") {
      this.#question.abort();
    } else if (message.type === "error") {
      this.#waiting.shift()?.reject(new Refusal(message.error.message));
    } else {
      this.#waiting.shift()?.resolve(message);
    }
  }

  #end(error: Error): void {
    this.#ended ??= error;
    this.#question.abort();
    for (const request of this.#waiting.splice(0)) request.reject(this.#ended);
  }
}
