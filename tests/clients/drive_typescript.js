// Lists the tools with the TypeScript SDK of the given major version, and calls each with the arguments on standard input.
import { json } from "node:stream/consumers";

const [major, url, key] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } =
  major === "2"
    ? await import("@modelcontextprotocol/client")
    : {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      };

const argumentsByTool = await json(process.stdin);
const client = new Client({ name: "test", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${key}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
const pairs = [];
for (const tool of (await client.listTools()).tools) {
  pairs.push([tool, await client.callTool({ name: tool.name, arguments: argumentsByTool[tool.name] })]);
}
await client.close();
console.log(JSON.stringify(pairs));
